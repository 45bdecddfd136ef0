#pragma once

#include "compiler/ir/module.h"

namespace onnxc::passes {

/// Moves dequantizing out of the functions that end with it and into those that are given its result, so that calls
/// pass 8-bit tensors and a product sees both its operands quantized, wherever the cut between blocks fell.
bool sink_dequantize(ir::Module& module);

}  // namespace onnxc::passes
