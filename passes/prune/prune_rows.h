#pragma once

#include "compiler/ir/module.h"

namespace onnxc::passes {

/// Moves slices and gathers backwards through the row-wise work that only they read, so that products and attention
/// compute just the rows that are used. A call that is row-wise only towards its end, such as a transformer's last
/// layer, is inlined; the other calls keep their function.
bool prune_rows(ir::Module& module);

}  // namespace onnxc::passes
