#pragma once

#include "compiler/ir/module.h"

namespace onnxc::driver {

/// Makes the module round its activations in another way that compiled code may. Each `sample`, from 0 up, gives other
/// errors of about the same size. Returns whether the module has such activations:
///
/// - The left operand of a product whose ir::Dequantize allows it is rounded block by block: to 8 bits for weights of
///   fewer bits, and otherwise to 16.
/// - Some of the values that lie between two float16 or bfloat16 numbers go to the other one.
bool round_activations(ir::Module& module, int sample);

}  // namespace onnxc::driver
