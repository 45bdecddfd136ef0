#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// Finds `exp(x - max(x))` divided by its sum.
bool raise_softmax(ir::Function& function);

}  // namespace onnxc::passes
