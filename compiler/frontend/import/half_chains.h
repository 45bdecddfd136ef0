#pragma once

#include "compiler/ir/module.h"

namespace onnxc::frontend {

/// Makes each chain of element-wise work and reductions on float16 or bfloat16 compute in float32. A value is rounded
/// where something else reads it, and where the model spells out a Cast.
void widen_half_chains(ir::Module& module);

}  // namespace onnxc::frontend
