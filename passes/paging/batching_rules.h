#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// The node's operation with one more axis in front, of `rows`, as the same kind of operation. Each of the `operands`
/// has that axis, or has the rank that it had if all rows share it. They lie in the function that gets the new node.
/// Null if that takes a formula, or if there is no rule.
ir::Value with_row_axis(const ir::Node& node, ir::Values operands, const Dim& rows);

}  // namespace onnxc::passes
