#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// Spells out the Fourier transforms and the searches for an extreme that are too short for their kernels. A transform
/// of open length becomes a choice between both forms. Moves the axis of a TopK to the end unless it takes few
/// elements.
bool choose_algorithms(ir::Function& function);

}  // namespace onnxc::passes
