#pragma once

#include "compiler/ir/module.h"

namespace onnxc::passes {

/// Loop-invariant code motion: does before a loop what would give the same values in every trip, also in the functions
/// that the body calls. It runs after packing, so a matrix that arrives at run time is packed once, and no product
/// loses sight of how its operands are quantized.
bool hoist_from_loops(ir::Module& module);

}  // namespace onnxc::passes
