#pragma once

#include "compiler/frontend/ops/common.h"

namespace onnxc::frontend::ops {

/// For each i64 element of `x`, the value of the first key that equals it, or `fallback`. The time does not grow with
/// the number of keys.
Value look_up_integers(Value x, const Ints& keys, const Tensor& values, Scalar fallback);
/// Likewise its first position among the `keys`, or -1.
Value find_integers(Value x, const Ints& keys);

}  // namespace onnxc::frontend::ops
