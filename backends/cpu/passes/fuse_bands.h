#pragma once

#include "compiler/ir/function.h"
#include "passes/pipeline/target_facts.h"

namespace onnxc::passes {

/// Joins formulas and contractions whose results would leave the cache into Bands, where a cost model says that pays:
/// a depthwise convolution with its pointwise neighbours, a convolution with its pool, or a transpose with its product.
/// Rows that two bands need are computed in both. Runs last.
bool fuse_bands(ir::Function& function, const TargetFacts& target);

}  // namespace onnxc::passes
