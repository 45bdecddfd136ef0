#pragma once

#include "compiler/frontend/ops/common.h"

namespace onnxc::frontend::ops {

/// A layer norm, or without `centered` an RMS norm, with its scale and bias, which may be null.
Value layer_norm(Value x, const Normalize& settings, Value scale, Value bias);
/// The mean that the norm subtracts, and the reciprocal of what it divides by.
Values norm_statistics(Value x, const Normalize& settings);
/// Normalizes [N, C, ...] over each of `groups` runs of channels.
Value normalize_groups(Value x, const Dim& groups, double epsilon);

}  // namespace onnxc::frontend::ops
