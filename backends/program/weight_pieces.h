#pragma once

#include "compiler/ir/function.h"

namespace onnxc::backends {

/// Values of the same function whose bytes, one after the other, are those of `weight`. Each is about `piece_bytes`,
/// and is computed from only its part of the operands where the operations allow, so no large tensor is ever in memory.
ir::Values pieces_of(ir::Value weight, int64_t piece_bytes);

}  // namespace onnxc::backends
