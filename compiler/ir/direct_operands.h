#pragma once

#include "compiler/ir/function.h"

// The operands of a DirectMatMul or a PlanarConv, and how they lie in memory.

namespace onnxc::ir {

/// Operand 0 or 1 as a formula over the node's operands, whether or not the node has one for it.
Compute direct_operand(const Node& node, size_t k);

/// Whether each load of `element` takes a vector along the loop index in one piece.
bool lies_along(const Expr& element, int64_t index);

/// Whether a block of `element` is better read down its columns, and then transposed.
inline bool lies_across(const Expr& element, int64_t row_index, int64_t column_index) {
  return !lies_along(element, column_index) && element.depends_on(row_index) && lies_along(element, row_index);
}

}  // namespace onnxc::ir
