#include "passes/analysis/windows.h"

#include <algorithm>
#include <unordered_set>

namespace onnxc::passes {
namespace {

using ir::Expr;
using Kind = Expr::Kind;

/// As a window of 32 by 32 has. The error of a running f32 total stays below 1e-4 of the sum even for equal terms.
constexpr int64_t most_steps = 1024;

Expr sole_reduction(Expr element) {
  const auto is_outermost = [&](const Expr& part) {
    return part.kind() == Kind::reduce && part.reduction_depth() == element.reduction_depth();
  };
  if (parts_of({element}, is_outermost).size() != 1) return {};
  for (const int depth = element.reduction_depth(); element.kind() == Kind::apply;) {
    const auto eager = element.eager_arguments();
    const auto next = std::ranges::find(eager, depth, &Expr::reduction_depth);
    if (next == eager.end()) return {};
    element = Expr(*next);
  }
  return element.kind() == Kind::reduce ? element : Expr();
}

}  // namespace

std::vector<Expr> window_of(const Expr& element) {
  if (element.reduction_depth() == 0) return {};
  const Expr window = sole_reduction(element);
  std::vector<Expr> nest;
  int64_t steps = 1;
  for (Expr level = window; !level.empty() && level.reduction_depth() > 0; level = Expr(level.argument(0))) {
    if (level.kind() != Kind::reduce || level.reduce_kind() != window.reduce_kind() || !level.extent().is_constant() ||
        level.extent().value() > most_steps / steps) {
      return {};
    }
    steps *= level.extent().value();
    nest.push_back(level);
  }
  // Totals of narrow floats are wider than their terms, which matters unless they only choose among those.
  const auto chooses = [&] {
    return window.reduce_kind() == ir::ReduceKind::max || window.reduce_kind() == ir::ReduceKind::min;
  };
  if (nest.empty() || (summed_as(window.type()) != window.type() && !chooses())) return {};
  return nest;
}

std::vector<Expr> parts_of(const std::vector<Expr>& formulas, const std::function<bool(const Expr&)>& wanted) {
  std::vector<Expr> found;
  std::unordered_set<Expr, ir::ExprHash> seen;
  for (const Expr& formula : formulas) {
    for_each_part(formula, [&](const Expr& part) {
      if (wanted(part) && seen.insert(part).second) found.push_back(part);
    });
  }
  return found;
}

std::vector<Expr> loads_along(const std::vector<Expr>& formulas, int64_t index) {
  return parts_of(formulas, [&](const Expr& part) { return part.kind() == Kind::load && part.depends_on(index); });
}

}  // namespace onnxc::passes
