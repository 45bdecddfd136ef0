#pragma once

#include "compiler/frontend/ops/common.h"

namespace onnxc::frontend::ops {

/// The i64 position of the greatest or least element along an axis, which stays with size 1. NaN beats any number.
Value arg_extreme(ReduceKind kind, Value x, int64_t axis, bool last = false);
Value log_softmax(Value x, int64_t axis);
Value softmax(Value x, int64_t axis);
Value running(ReduceKind kind, Value x, int64_t axis);

}  // namespace onnxc::frontend::ops
