#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// Makes one product of those that have the same left operand and weights on the right, such as the Q, K and V
/// projections. Each becomes a slice, which its readers take through their formulas. A product that is followed by an
/// activation stays, as it would lose its epilogue.
bool merge_products(ir::Function& function);

}  // namespace onnxc::passes
