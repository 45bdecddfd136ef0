#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// Moves each Dequantize and Center past the views and concatenations after it. Those then move bytes, and a product
/// sees in its own operand that it is quantized.
bool delay_dequantize(ir::Function& function);

/// One such step: `value` with the Dequantize or Center last, or else `value` itself.
ir::Value with_dequantize_last(ir::Value value);

/// The Dequantize or Center that `value` is, perhaps under casts between float types of at most 32 bits; or null.
ir::Value dequantized_source(ir::Value value);

}  // namespace onnxc::passes
