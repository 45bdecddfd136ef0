#pragma once

#include "compiler/ir/function.h"
#include "passes/pipeline/target_facts.h"

namespace onnxc::passes {

/// Moves the reductions of a softmax or a norm over an outer axis into the kernel that uses them, where the columns are
/// short enough to stay in the cache. That kernel takes a few columns at a time, and so reads its input from memory
/// once.
bool join_columns(ir::Function& function, const TargetFacts& target);

}  // namespace onnxc::passes
