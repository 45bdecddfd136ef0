#pragma once

#include "compiler/ir/function.h"
#include "passes/pipeline/target_facts.h"

namespace onnxc::passes {

/// Turns a Conv into a PlanarConv, whose vectors run over pixels, where a cost model prefers that to channels last. It
/// considers those whose groups have fewer output channels than a vector has lanes, and those that have no neighbour to
/// share the transposes with. Float64 has no other kernel.
bool use_planar_convs(ir::Function& function, const TargetFacts& target);

}  // namespace onnxc::passes
