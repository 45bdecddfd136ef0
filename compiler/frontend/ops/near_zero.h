#pragma once

#include "compiler/frontend/ops/common.h"

// `exp(x) - 1` and `log(1 + x)`, in forms that keep the digits of a small `x`. They take f32 or f64.

namespace onnxc::frontend::ops {

Value expm1(Value x);
/// The same for `x <= 1`, with less work.
Value expm1_up_to_one(Value x);
Value log1p(Value x);
/// The same for a finite `x > -1`, with less work.
Value finite_log1p(Value x);

}  // namespace onnxc::frontend::ops
