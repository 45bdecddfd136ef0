#pragma once

#include "compiler/ir/ops.h"

namespace onnxc::interpreter {

/// For f32 and f64. The formula of a norm would repeat its two sums for each element.
void evaluate_normalize(const ir::Normalize& op, const Tensor& x, Tensor& result);

}  // namespace onnxc::interpreter
