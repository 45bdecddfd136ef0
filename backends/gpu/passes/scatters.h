#pragma once

#include "compiler/ir/function.h"

// Passes that make the update of a KV cache one kernel.

namespace onnxc::backends::gpu {

/// Moves into a scatter the formulas of its positions and of its updates, such as a rotary embedding.
bool absorb_into_scatters(ir::Function& function);

/// Puts scatters that do not depend on each other side by side, in pairs. If both come to work in place, they then
/// share a launch.
bool adjoin_scatters(ir::Function& function);

}  // namespace onnxc::backends::gpu
