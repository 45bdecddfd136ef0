#pragma once

#include "compiler/ir/function.h"

// What pack-contractions says of a MatMul or a Conv.

namespace onnxc::passes {

/// `weights` are fixed, and go through Pack as the `stored` type. That is a miss if they were quantized.
void remark_packed(ir::Value contraction, ir::Value weights, ElementType stored);
/// The weights go through PackBlocks.
void remark_packed(ir::Value contraction, const ir::BlockFormat& format);
/// It is left to a formula. Nothing is said of what no GEMM would serve, such as a depthwise convolution.
void remark_not_packed(ir::Value contraction);

}  // namespace onnxc::passes
