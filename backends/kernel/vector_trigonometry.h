#pragma once

#include "backends/kernel/builder.h"

// The circular functions and their inverses, for vector_maths.h.

namespace onnxc::kernel::vectors {

Value sin(const Value& x);
Value cos(const Value& x);
Value tan(const Value& x);
Value asin(const Value& x);
Value acos(const Value& x);
Value atan(const Value& x);

}  // namespace onnxc::kernel::vectors
