#pragma once

#include "compiler/ir/function.h"
#include "passes/pipeline/target_facts.h"

namespace onnxc::passes {

/// Turns products and convolutions of two 8-bit operands, whether those are widened to i32 or dequantized, into exact
/// packed integer contractions. The scales, and what the zero points add, are left for the epilogue, and a
/// Quantize after it is folded into them: see requantizing.h.
bool use_integer_products(ir::Function& function, const TargetFacts& target);

/// Does so for 3 by 3 convolutions with four ninths of the multiplications, where that pays. The sums stay exact. It is
/// for targets that multiply 16-bit integers, since the transformed operands outgrow a byte.
bool use_integer_winograd(ir::Function& function, const TargetFacts& target);

}  // namespace onnxc::passes
