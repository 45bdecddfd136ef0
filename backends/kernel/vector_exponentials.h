#pragma once

#include "backends/kernel/builder.h"

// Exponentials, logarithms and what follows from them, for vector_maths.h.

namespace onnxc::kernel::vectors {

/// These four are for f64; maths.h has quicker ones for f32.
Value exp(const Value& x);
Value tanh(const Value& x);
Value sigmoid(const Value& x);
Value erf(const Value& x);

Value expm1(const Value& x);
Value log(const Value& x);
Value log1p(const Value& x);
Value softplus(const Value& x);
Value sinh(const Value& x);
Value cosh(const Value& x);
Value asinh(const Value& x);
Value acosh(const Value& x);
Value atanh(const Value& x);
Value pow(const Value& x, const Value& y);

}  // namespace onnxc::kernel::vectors
