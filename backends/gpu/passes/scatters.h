#pragma once

#include "compiler/ir/function.h"

// Passes that make the update of a KV cache one kernel.

namespace onnxc::backends::gpu {

/// With fixed shapes, the positions of a cache update are folded into a list of sizes, each of which would become an
/// argument of the kernel. This makes such a list one size plus a table. Runs just before to_formulas().
bool tabulate_positions(ir::Function& function);

/// Moves into a scatter the formulas of its positions and of its updates, such as a rotary embedding.
bool absorb_into_scatters(ir::Function& function);

/// Puts scatters that do not depend on each other side by side, in pairs. If both come to work in place, they then
/// share a launch.
bool adjoin_scatters(ir::Function& function);

}  // namespace onnxc::backends::gpu
