#pragma once

#include "compiler/interpreter/view.h"
#include "compiler/ir/ops.h"

namespace onnxc::interpreter {

/// Fills `result`, to whose shape the operands broadcast.
void evaluate_map(const ir::Map& map, std::span<const View> operands, Tensor& result);

}  // namespace onnxc::interpreter
