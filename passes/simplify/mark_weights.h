#pragma once

#include "compiler/ir/module.h"

namespace onnxc::passes {

/// Makes a weight of each parameter whose argument is fixed at all call sites, the captures of If and Loop included,
/// and of no other. The entry's parameters are left as they are.
bool mark_weights(ir::Module& module);

}  // namespace onnxc::passes
