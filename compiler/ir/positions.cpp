#include "compiler/ir/positions.h"

#include <algorithm>
#include <unordered_set>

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

int64_t scattered_loads(const Expr& expr, int64_t index) {
  int64_t count = 0;
  for_each_part(expr, [&](const Expr& part) {
    if (part.kind() == Expr::Kind::load && !is_contiguous(part.argument(0), index)) ++count;
  });
  return count;
}

std::optional<int64_t> constant_stride(const Expr& position, int64_t index) {
  if (!position.depends_on(index)) return 0;
  const std::optional<LinearPosition> linear = as_linear(position, index);
  return linear && linear->stride.is_constant() ? std::optional(linear->stride.value()) : std::nullopt;
}

std::optional<Dim> slack_of(const Expr& comparison) {
  const bool strict = comparison.is(ScalarOp::less);
  if (!strict && !comparison.is(ScalarOp::less_equal)) return std::nullopt;
  // Only sizes and indices can be subtracted without overflow.
  const auto is_size = [](const Expr& side) {
    return side.kind() == Expr::Kind::dim && side.dim().offset() >= -largest_dimension &&
           side.dim().offset() <= largest_dimension;
  };
  if (!std::ranges::all_of(comparison.arguments(), is_size)) return std::nullopt;
  return comparison.argument(1).dim() - comparison.argument(0).dim() - (strict ? 1 : 0);
}

std::vector<Expr> conjuncts_of(const Expr& condition) {
  std::vector<Expr> found;
  std::unordered_set<Expr, ExprHash> seen;
  for (std::vector<Expr> pending{condition}; !pending.empty();) {
    const Expr next = pending.back();
    pending.pop_back();
    if (!seen.insert(next).second) continue;
    if (next.is(ScalarOp::bit_and)) {
      pending.insert(pending.end(), {next.argument(1), next.argument(0)});
    } else {
      found.push_back(next);
    }
  }
  return found;
}

Substitution index_to(int64_t number, const Dim& value) {
  return [number, value](const Atom& atom) {
    return atom.kind == Atom::Kind::index && atom.number == number ? std::optional(value) : std::nullopt;
  };
}

}  // namespace onnxc::ir
