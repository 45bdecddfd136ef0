#pragma once

#include "compiler/ir/function.h"
#include "passes/pipeline/target_facts.h"

namespace onnxc::passes {

/// Makes a formula with its channels first of each depthwise convolution whose neighbours have theirs first. Otherwise
/// pack-contractions would transpose its input and its result, which takes longer than the convolution.
bool keep_channels_first(ir::Function& function, const TargetFacts& target);

}  // namespace onnxc::passes
