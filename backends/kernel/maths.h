#pragma once

#include <span>

#include "backends/kernel/builder.h"

// Elementary functions on scalars and vectors. On f32 they are inline and branch-free, and within a few units in the
// last place; softplus, and all on f64, call the C library. All keep NaN and treat infinities as the C library does.

namespace onnxc::kernel {

/// The coefficients run from the lowest power up.
Value polynomial(const Value& x, std::span<const double> coefficients);

/// An f32 result below the smallest normal number is 0.
Value exp(const Value& x);
/// The same for an f32 that is at most 0 or NaN, as in a softmax, in fewer instructions.
Value exp_of_nonpositive(const Value& x);
Value erf(const Value& x);
Value tanh(const Value& x);
Value sigmoid(const Value& x);
Value softplus(const Value& x);
Value gelu(const Value& x, Value (*erf_of)(const Value&) = erf);
Value gelu_tanh(const Value& x, Value (*tanh_of)(const Value&) = tanh);

/// Calls the C library's `name`, such as "sin", or its float form, on each lane.
Value library_function(std::string_view name, const Values& arguments);

}  // namespace onnxc::kernel
