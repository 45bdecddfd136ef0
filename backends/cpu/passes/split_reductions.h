#pragma once

#include "compiler/ir/function.h"
#include "passes/pipeline/target_facts.h"

namespace onnxc::passes {

/// Cuts a long reduction into pieces, which a kernel of their own computes, if it has too few results to keep threads
/// busy or would go through memory in long strides. The pieces follow from the sizes alone, so results do not depend on
/// the number of threads.
bool split_reductions(ir::Function& function, const TargetFacts& target);

}  // namespace onnxc::passes
