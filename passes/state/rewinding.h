#pragma once

#include <span>

#include "compiler/ir/module.h"
#include "passes/state/retained_tensor.h"

namespace onnxc::passes {

/// Sets how each state of an imported module is rewound: it is refused unless that provably brings back the earlier
/// state. `states` are the module's last inputs and outputs.
void decide_rewinding(const ir::Module& module, std::span<RetainedTensor> states);

/// Whether some branch gives an empty tensor for `value`, as a merged decoder does for the encoder's keys and values
/// once it has them.
bool may_be_placeholder(ir::Value value);

}  // namespace onnxc::passes
