#pragma once

#include <functional>

#include "compiler/ir/module.h"
#include "passes/pipeline/target_facts.h"

namespace onnxc::passes {

/// Computes convolutions in tiles of outputs with as little as a quarter of the multiplications, where that saves more
/// than the transforms and the larger weights cost, in time and in the size of the artifact. Rounding errors grow up to
/// about tenfold, and an infinity or a NaN spreads over the tiles that touch it.
bool use_winograd(ir::Module& module, const TargetFacts& target);

/// The cycles that this would save on a Conv node with fixed weights; 0 if it would leave the node as it is.
using WinogradSaving = std::function<double(const ir::Node&)>;
WinogradSaving winograd_saving(const ir::Module& module, const TargetFacts& target);

}  // namespace onnxc::passes
