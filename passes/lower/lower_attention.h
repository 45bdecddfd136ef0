#pragma once

#include "compiler/ir/formula.h"

namespace onnxc::passes {

/// Turns Attention into FusedAttention, whose inputs are formulas that fusion can extend, and which writes its result
/// in the order of a transpose that follows it.
bool lower_attention(ir::Function& function);

/// Its formulas read `operands` through `formula`, and its result is f32.
ir::FusedAttention fused_form(const ir::Attention& op, const ir::Values& operands, ir::Formula& formula);

}  // namespace onnxc::passes
