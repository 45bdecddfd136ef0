#include "compiler/ir/positions.h"

namespace onnxc::ir {

std::optional<LinearPosition> as_linear(const Expr& position, int64_t index) {
  const bool sum = position.is(ScalarOp::add) && !position.argument(0).depends_on(index);
  const Expr& varying = sum ? position.argument(1) : position;
  if (varying.kind() != Expr::Kind::dim) return std::nullopt;
  const std::optional<Dim> stride = stride_along(varying.dim(), index);
  if (!stride) return std::nullopt;
  return LinearPosition{sum ? position.argument(0) : Expr(), varying.dim(), *stride};
}

bool is_contiguous(const Expr& position, int64_t index) {
  if (!position.depends_on(index)) return true;
  const std::optional<LinearPosition> linear = as_linear(position, index);
  return linear && linear->stride == 1;
}

}  // namespace onnxc::ir
