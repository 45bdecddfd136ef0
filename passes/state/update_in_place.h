#pragma once

#include <span>

#include "compiler/ir/module.h"
#include "passes/state/retained_tensor.h"

namespace onnxc::passes {

/// Makes the scatters into the memory of `states` write where it is, inside calls and branches too. What reads the
/// earlier contents is moved before such a scatter; where that cannot be, the scatter still copies. No pass may follow.
bool update_in_place(ir::Module& module, std::span<const RetainedTensor> states);

}  // namespace onnxc::passes
