#pragma once

#include "compiler/ir/function.h"
#include "passes/pipeline/target_facts.h"

namespace onnxc::passes {

/// Turns MatMul and Conv into the forms that the contraction kernel takes: packed right operands, and channels last
/// between a pair of transposes. Depthwise convolutions become channels-last formulas. Narrow and quantized
/// weights stay so, and embeddings are read in that form. What the kernel would not speed up, such as an integer
/// product or a single column, stays as it is.
bool pack_contractions(ir::Function& function, const PackingFacts& target);

}  // namespace onnxc::passes
