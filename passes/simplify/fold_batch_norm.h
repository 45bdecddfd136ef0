#pragma once

#include "compiler/ir/module.h"

namespace onnxc::passes {

/// Moves a scale of each output channel of a Conv or MatMul into its weights, and merges the shifts around it into one
/// bias, where all of these are fixed at compile time. Weights that would not stay finite are left
/// alone. Needs mark_weights().
bool fold_batch_norm(ir::Module& module);

}  // namespace onnxc::passes
