#pragma once

#include "compiler/frontend/ops/common.h"

namespace onnxc::frontend::ops {

/// For each i64 element of `x`, its first position among the `keys`, or -1. The time does not grow with their number.
Value find_integers(Value x, const Ints& keys);

}  // namespace onnxc::frontend::ops
