#pragma once

#include "compiler/ir/function.h"
#include "passes/pipeline/target_facts.h"

namespace onnxc::passes {

/// Joins neighbouring groups of a convolution that are too narrow to fill a vector, with zeros for the weights between
/// them. An infinity or a NaN then spreads to the other channels of the joined group. Depthwise convolutions stay.
bool merge_groups(ir::Function& function, const TargetFacts& target);

}  // namespace onnxc::passes
