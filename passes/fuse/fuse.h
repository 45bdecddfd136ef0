#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// Merges nodes into kernels. A formula that only maps the result of a contraction joins its epilogue, and a formula
/// moves into the formulas that read it wherever the cost model finds that cheaper than a trip through memory.
bool fuse(ir::Function& function);

}  // namespace onnxc::passes
