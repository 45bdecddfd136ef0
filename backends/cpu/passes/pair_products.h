#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// Makes one product of two that share their left operand, where one serves only the other's epilogue, as the gate and
/// the up projection of a gated layer do. Neither sum is then stored. Runs after fuse().
bool pair_products(ir::Function& function);

}  // namespace onnxc::passes
