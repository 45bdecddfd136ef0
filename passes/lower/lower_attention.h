#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// Turns Attention into FusedAttention, whose inputs are formulas that fusion can extend, and which writes its result
/// in the order of a transpose that follows it.
bool lower_attention(ir::Function& function);

}  // namespace onnxc::passes
