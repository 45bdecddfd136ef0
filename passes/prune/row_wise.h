#pragma once

#include "passes/prune/rows.h"

// A node is row-wise if each row of its result follows from the same row of some operands, and from all of the others.
// It then gives any choice of rows from that choice of its operands' rows.

namespace onnxc::passes {

/// For each operand, its rows, or nothing if every row needs all of it. An operand that broadcasts along only one of
/// two indices has a smaller shape than its Rows.
using OperandRows = std::vector<std::optional<Rows>>;

/// Nothing unless the node is row-wise. Knows no control nodes.
std::optional<OperandRows> operand_rows(const ir::Node& node, const Rows& result);

/// Where the rows of operand `k` would be in the result. Only operand_rows() tells whether they are.
std::optional<Rows> result_rows(const ir::Node& node, size_t k, const Rows& operand);

/// A row-wise node again, in `function`, for `operands` that make its result of this `shape`.
ir::Value remake(ir::Function& function, const ir::Node& node, const Shape& shape, ir::Values operands);

}  // namespace onnxc::passes
