#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// The f16 or bf16 tensor that has the same elements as `value`, or null. Nodes that this adds and that stay unused go
/// in the next sweep.
ir::Value as_half(ir::Value value);

}  // namespace onnxc::passes
