#pragma once

#include "compiler/frontend/ops/common.h"

namespace onnxc::frontend::ops {

/// The i64 position of the greatest or least element along an axis, which stays with size 1. NaN beats any number.
Value arg_extreme(ReduceKind kind, Value x, int64_t axis, bool last = false);
Value log_softmax(Value x, int64_t axis);
Value softmax(Value x, int64_t axis);
/// Applies an operation along one axis to all axes from `first` on, taken as one.
Value over_trailing_axes(Value (*apply)(Value, int64_t), Value x, int64_t first);
Value any_along(Value mask, const Ints& axes);
Value running(ReduceKind kind, Value x, int64_t axis);

}  // namespace onnxc::frontend::ops
