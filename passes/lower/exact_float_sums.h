#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// Runs products and convolutions of quantized integers on the f32 kernels. The reduction is cut into pieces so short
/// that no sum passes 2^24, up to which f32 holds every integer, and the pieces are added as integers. So the result is
/// exact.
bool use_exact_float_sums(ir::Function& function);

}  // namespace onnxc::passes
