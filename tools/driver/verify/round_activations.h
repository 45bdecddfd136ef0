#pragma once

#include "compiler/ir/module.h"

namespace onnxc::driver {

/// Spells out the rounding that ir::Dequantize allows a kernel to do to the left operand of a product: block by block,
/// to 8 bits for weights of fewer bits, and otherwise to 16. Each `sample`, from 0 up, has a slightly coarser grid, and
/// so other errors of about the same size. Returns whether the module has such a product.
bool round_activations(ir::Module& module, int sample);

}  // namespace onnxc::driver
