#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// Finds layer and RMS norms over trailing axes that are spelled with means and a square root.
bool raise_normalize(ir::Function& function);

}  // namespace onnxc::passes
