#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// Finds dequantization that an exporter has spelled out as a cast, a subtraction and a product, and delays all of it
/// as delay_dequantize does.
bool raise_dequantize(ir::Function& function);

}  // namespace onnxc::passes
