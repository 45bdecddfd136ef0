#include "compiler/ir/direct_operands.h"

#include "compiler/ir/positions.h"

namespace onnxc::ir {

Compute direct_operand(const Node& node, size_t k) {
  Compute given;
  if (const auto* product = node.as<DirectMatMul>()) {
    given = k == 0 ? Compute{product->left_shape, product->left} : Compute{product->right_shape, product->right};
  } else if (const auto* conv = node.as<PlanarConv>(); conv != nullptr && k == 0) {
    given = {conv->left_shape, conv->left};
  }
  if (!given.element.empty()) return given;
  const Shape& shape = node.operand(k).shape();
  return {shape,
          Expr::load(static_cast<int64_t>(k), node.operand(k).element(), flatten_index(indices_over(shape), shape))};
}

bool lies_along(const Expr& element, int64_t index) {
  bool contiguous = true;
  for_each_part(element, [&](const Expr& part) {
    contiguous = contiguous && (part.kind() != Expr::Kind::load || is_contiguous(part.argument(0), index));
  });
  return contiguous;
}

}  // namespace onnxc::ir
