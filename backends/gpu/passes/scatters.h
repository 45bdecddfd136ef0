#pragma once

#include "compiler/ir/function.h"

// Passes that make the update of a KV cache one kernel.

namespace onnxc::backends::gpu {

/// Moves into a scatter the formulas of its positions and of its updates, such as a rotary embedding.
bool absorb_into_scatters(ir::Function& function);

/// Moves a scatter to distinct positions right behind an earlier one that it does not depend on. If both come to work
/// in place, they then share a launch.
bool adjoin_scatters(ir::Function& function);

}  // namespace onnxc::backends::gpu
