#pragma once

#include <span>

#include "compiler/ir/ops.h"

namespace onnxc::interpreter {

/// Direct, since models resize large weights, such as position embeddings.
void evaluate_resample(const ir::Resample& op, std::span<const Tensor> operands, Tensor& result);

}  // namespace onnxc::interpreter
