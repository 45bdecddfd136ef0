#pragma once

#include "compiler/ir/function.h"

namespace onnxc::ir {

/// Builds, in `function`, the one-result `operation` from simpler ones. That defines the composites and the lowered
/// forms, and gives other primitives as Compute nodes. The new nodes may decompose further.
/// Gives nothing for Compute, sources other than Dims, control, and the operations that need an algorithm: Scatter,
/// Scan, Sort, TopK, ArgReduce, TruePositions, SuppressBoxes and the Fourier transforms.
std::optional<Value> decompose(Function& function, const Operation& operation, const Values& operands);

}  // namespace onnxc::ir
