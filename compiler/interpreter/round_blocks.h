#pragma once

#include "compiler/ir/ops.h"

namespace onnxc::interpreter {

/// A PackBlocks of 16 bits. Whole models go through it at compile time, so its loops are written to vectorize.
void round_blocks(const ir::BlockFormat& format, const Tensor& panels, Tensor& result);

}  // namespace onnxc::interpreter
