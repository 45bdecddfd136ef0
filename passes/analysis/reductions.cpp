#include "passes/analysis/reductions.h"

#include <algorithm>
#include <bit>
#include <unordered_set>

#include "compiler/ir/positions.h"

namespace onnxc::passes {
namespace {

using namespace ir;

bool is_over_results(const Expr& part) {
  return part.kind() == Expr::Kind::reduce && part.index_mask() >> first_reduction_index == 0;
}

}  // namespace

std::vector<Expr> standalone_reductions(const Expr& element) {
  std::vector<Expr> found;
  std::unordered_set<Expr, ExprHash> seen;
  for (std::vector<Expr> pending{element}; !pending.empty();) {
    const Expr part = pending.back();
    pending.pop_back();
    if (part.reduction_depth() == 0 || !seen.insert(part).second) continue;
    if (is_over_results(part)) found.push_back(part);
    // What an empty reduction would read may not exist.
    if (part.kind() == Expr::Kind::reduce && part.extent().range().min <= 0) continue;
    pending.insert(pending.end(), part.eager_arguments().begin(), part.eager_arguments().end());
  }
  std::ranges::sort(found, {}, &Expr::reduction_depth);
  return found;
}

Shape shape_of_totals(const Expr& reduction, Shape shape) {
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (!reduction.depends_on(axis)) shape[axis] = 1;
  }
  return shape;
}

Dim first_extent(const Expr& reduction) {
  if (reduction.extent().index_mask() == 0) return reduction.extent();
  return substitute(reduction.extent(), [](const Atom& atom) {
    return atom.kind == Atom::Kind::index ? std::optional<Dim>(0) : std::nullopt;
  });
}

Dim steps_in(const Expr& reduction) {
  return reduction.kind() == Expr::Kind::reduce ? first_extent(reduction) * steps_in(reduction.argument(0)) : 1;
}

std::optional<int64_t> column_axis(const Compute& loops) {
  const int64_t last = std::ssize(loops.shape) - 1;
  uint64_t ignored = 0;
  for (const Expr& reduction : standalone_reductions(loops.element)) {
    if (reduction.depends_on(last)) ignored |= ~reduction.index_mask() & (index_bit(last) - 1);
  }
  if (ignored == 0) return std::nullopt;
  const int64_t axis = std::bit_width(ignored) - 1;
  bool reduces_rows = false;
  for_each_part(loops.element, [&](const Expr& part) {
    reduces_rows = reduces_rows || (is_over_results(part) && part.depends_on(axis) && !part.depends_on(last));
  });
  return reduces_rows ? std::nullopt : std::optional(axis);
}

std::optional<ReusedTerms> find_reused_terms(const Compute& loops) {
  const uint64_t all_axes = index_bit(std::ssize(loops.shape)) - 1;
  for (const Expr& sum : standalone_reductions(loops.element)) {
    const uint64_t ignored = all_axes & ~sum.index_mask();
    if (!sum.argument(0).is(ScalarOp::exp) || !std::has_single_bit(ignored)) continue;
    const int64_t axis = std::countr_zero(ignored);
    if (sum.extent() != loops.shape[axis]) continue;
    const Expr term = substitute(sum.argument(0), index_to(sum.bound_index(), Dim::index(axis, sum.extent())));
    bool is_used = false;
    for_each_part(loops.element, [&](const Expr& part) { is_used = is_used || part == term; });
    if (is_used && term.depends_on(axis)) return ReusedTerms{sum, axis, term};
  }
  return std::nullopt;
}

Expr replaced(const Expr& expr, const Expr& part, const Expr& replacement) {
  return transform(expr, [&](const Expr& other) { return other == part ? std::optional(replacement) : std::nullopt; });
}

}  // namespace onnxc::passes
