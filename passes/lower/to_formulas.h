#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// Decomposes everything that has no kernel of its own into Compute nodes. A reduction that a kernel would have to
/// repeat for each row, as in a softmax over a leading axis, gets a node of its own.
bool to_formulas(ir::Function& function);
/// For a target that has kernels for more nodes.
bool to_formulas_except(ir::Function& function, bool (*has_kernel)(const ir::Node&));

}  // namespace onnxc::passes
