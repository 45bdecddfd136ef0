#include "passes/lower/to_formulas.h"

#include "compiler/ir/classify.h"
#include "compiler/ir/decompose.h"
#include "compiler/ir/formula.h"
#include "passes/analysis/reductions.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// A formula of more parts is too large to fuse, and its code grows with them. A GPU has cut such a Concat up by now.
constexpr size_t most_parts_in_formula = 32;

bool is_wide_concat(const Node& node) {
  return node.as<Concat>() != nullptr && node.operands().size() > most_parts_in_formula &&
         bit_width(node.result().element()) >= 8;
}

/// Whether some axis that `reduction` ignores lies outside one that it uses.
bool is_repeated(const Expr& reduction, const Shape& shape) {
  if (reduction.index_mask() >> shape.size() != 0) return false;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] != 1 && (reduction.index_mask() & index_bit(axis)) == 0) return reduction.index_mask() >> axis != 0;
  }
  return false;
}

/// The innermost reduction that is repeated. One under a select may not be valid everywhere, so it stays.
Expr find_repeated(const Expr& part, const Shape& shape) {
  if (part.reduction_depth() == 0) return {};
  for (const Expr& argument : part.eager_arguments()) {
    if (Expr found = find_repeated(argument, shape); !found.empty()) return found;
  }
  return part.kind() == Expr::Kind::reduce && is_repeated(part, shape) ? part : Expr();
}

std::optional<Values> separate_reduction(const Node& node, const Compute& compute) {
  const Expr reduction = find_repeated(compute.element, compute.shape);
  if (reduction.empty()) return std::nullopt;
  const Value reduced =
      Formula(node.function(), shape_of_totals(reduction, compute.shape), node.operands()).finish(reduction);
  Formula rest(node.function(), compute.shape, node.operands());
  const Expr stored = rest.read_broadcast(reduced);
  return Values{rest.finish(replaced(compute.element, reduction, stored))};
}

}  // namespace

bool to_formulas(Function& function) {
  return to_formulas_except(function, [](const Node& /*node*/) { return false; });
}

bool to_formulas_except(Function& function, bool (*has_kernel)(const Node&)) {
  const Rule rule = [&](const Node& node) -> std::optional<Values> {
    if (has_kernel(node)) return std::nullopt;
    if (const auto* compute = node.as<Compute>()) return separate_reduction(node, *compute);
    if (is_wide_concat(node)) return std::nullopt;
    if (has_epilogue(node.operation()) || is_any_of<Reshape, FusedAttention>(node.operation())) return std::nullopt;
    const std::optional<Value> value = decompose(function, node.operation(), node.operands());
    return value ? std::optional(Values{*value}) : std::nullopt;
  };
  bool changed = false;
  while (function.rewrite(rule)) changed = true;
  return changed;
}

}  // namespace onnxc::passes
