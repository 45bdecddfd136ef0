#pragma once

#include "compiler/ir/function.h"
#include "passes/pipeline/target_facts.h"

namespace onnxc::passes {

/// Lets groups of a convolution that have fewer output channels than a vector has lanes share a vector. Where
/// suits_diagonals(), that costs nothing. Other groups are joined with zeros between them, so their weights grow, and
/// an infinity or a NaN spreads to the other channels of the joined group.
bool merge_groups(ir::Function& function, const TargetFacts& target);

/// Whether a Conv has such groups, of as many inputs as outputs and a power of two of them.
bool suits_diagonals(const ir::Node& conv, const TargetFacts& target);

}  // namespace onnxc::passes
