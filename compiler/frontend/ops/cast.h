#pragma once

#include "compiler/frontend/ops/common.h"

namespace onnxc::frontend::ops {

/// A cast whose rounding to float16 or bfloat16 stays, even in a chain that computes in float32.
Value rounded_to(Value x, ElementType type);
/// A cast to a narrow float type that gives the largest finite value for what is out of range.
Value saturating_cast(Value x, ElementType type);

}  // namespace onnxc::frontend::ops
