#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// Finds GELU spelled with erf or tanh, however its factors are grouped.
bool raise_gelu(ir::Function& function);

}  // namespace onnxc::passes
