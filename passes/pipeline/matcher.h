#pragma once

#include <functional>
#include <optional>

#include "compiler/ir/function.h"

// Questions that rewrite rules ask about values, and ways to build their answers.

namespace onnxc::passes {

/// A rule for nodes with one result. It gives the replacement, or an empty Value to keep the node.
using ValueRule = std::function<ir::Value(ir::Value)>;
bool rewrite_values(ir::Function& function, const ValueRule& rule);

bool is_map(ir::Value value, ir::ScalarOp op);
/// Reshape, Transpose, Slice or Broadcast.
bool is_view(ir::Value value);
/// Constant or Dims.
bool is_literal(ir::Value value);

/// The one value that all elements have, if they are those of a constant.
std::optional<Scalar> uniform_element(ir::Value value);
std::optional<double> uniform_number(ir::Value value);

/// If `value` is the binary Map `op`: the first result of `match` on its operands, in either order, that is not empty.
template <class Match>
auto either_order(ir::Value value, ir::ScalarOp op, const Match& match) -> decltype(match(value, value)) {
  if (!is_map(value, op)) return {};
  if (auto result = match(value.operand(0), value.operand(1))) return result;
  return match(value.operand(1), value.operand(0));
}

/// `base` times `factor`.
struct Scaled {
  ir::Value base;
  double factor = 1;
};
/// Takes off all multiplications and divisions of floats by uniform constants that leave the shape as it is.
Scaled strip_scale(ir::Value value);

/// As ir::reshape and ir::broadcast_to, for shapes that are already known to fit, so with no checks.
ir::Value reshaped(ir::Value value, const Shape& shape);
ir::Value stretched(ir::Value value, const Shape& shape);
/// Zeros, or empty strings.
ir::Value zeros(ir::Function& function, const ir::Type& type);

}  // namespace onnxc::passes
