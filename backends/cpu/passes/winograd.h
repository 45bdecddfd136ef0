#pragma once

#include "compiler/ir/function.h"
#include "passes/pipeline/target_facts.h"

namespace onnxc::passes {

/// Computes 3 by 3 convolutions in tiles of 4 by 4 outputs with a quarter of the multiplications, where that saves
/// more than the transforms and the four times larger weights cost. Rounding errors grow about tenfold, and an
/// infinity or a NaN spreads over the tiles that touch it.
bool use_winograd(ir::Function& function, const TargetFacts& target);

}  // namespace onnxc::passes
