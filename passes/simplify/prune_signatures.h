#pragma once

#include "compiler/ir/module.h"

namespace onnxc::passes {

/// Removes the parameters that a function does not use, and the results that none of its callers use.
bool prune_signatures(ir::Module& module);

}  // namespace onnxc::passes
