#include "backends/cpu/passes/join_columns.h"

#include <algorithm>

#include "compiler/ir/formula.h"
#include "compiler/ir/operands.h"
#include "passes/analysis/load_indices.h"
#include "passes/analysis/loop_nest.h"
#include "passes/analysis/open_sizes.h"
#include "passes/analysis/reductions.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// The kernel takes four vectors of floats from each row at a time.
constexpr double bytes_per_lane = 16;

bool share_an_operand(const Node& a, const Node& b) {
  return std::ranges::any_of(a.operands(),
                             [&](Value operand) { return std::ranges::count(b.operands(), operand) > 0; });
}

/// The formula of `node` with that of `totals` in the place of its loads from there. Empty if one of those is a lookup.
Expr with_totals(const Node& node, Value totals, Formula& formula) {
  const Compute& producer = *totals.as<Compute>();
  const Expr total = formula.adopt(producer.element, totals.node().operands());
  bool looks_up = false;
  const Expr element = rewrite_loads(node.as<Compute>()->element, [&](const Expr& load, const IndicesIn& indices_in) {
    const Value operand = node.operand(load.operand());
    const bool is_total = without_reshapes(operand) == totals;
    looks_up = looks_up || (is_total && load.argument(0).kind() != Expr::Kind::dim);
    return is_total && !looks_up ? at_index(total, indices_in(producer.shape))
                                 : formula.read_flat(operand, load.argument(0));
  });
  return looks_up ? Expr() : element;
}

Value joined(Value value, Value totals, const TargetFacts& target) {
  const auto* producer = totals.as<Compute>();
  if (producer == nullptr || producer->element.reduction_depth() == 0 || !share_an_operand(value.node(), totals.node()))
    return {};
  Formula formula(value.function(), value.shape());
  const Expr element = with_totals(value.node(), totals, formula);
  if (element.empty()) return {};
  const Compute loops = simplest_loops({value.shape(), element});
  const std::optional<int64_t> axis = column_axis(loops);
  if (!axis) return {};
  // Each total must be computed once, and by a vector that is one load from each row.
  Shape columns = loops.shape;
  columns[*axis] = 1;
  const auto is_per_column = [&](const Expr& reduction) { return shape_of_totals(reduction, loops.shape) == columns; };
  const std::vector<Expr> reductions = standalone_reductions(loops.element);
  const auto lanes = static_cast<double>(target.lanes);
  if (product(columns) != product(producer->shape) || !std::ranges::all_of(reductions, is_per_column) ||
      high_estimate(columns.back()) < lanes) {
    return {};
  }
  if (2 * high_estimate(loops.shape[*axis]) * lanes * bytes_per_lane > static_cast<double>(target.cache_bytes)) {
    remark_missed({value}, "reads its input several times, because its columns are too long for the cache");
    return {};
  }
  remark_applied({value}, "reduces each column in the kernel that uses the total");
  return formula.finish(element);
}

}  // namespace

bool join_columns(Function& function, const TargetFacts& target) {
  const ValueRule rule = [&](Value value) -> Value {
    if (value.as<Compute>() == nullptr) return {};
    for (const Value operand : value.node().operands()) {
      if (const Value one = is_sole_use(operand) ? joined(value, without_reshapes(operand), target) : Value())
        return one;
    }
    return {};
  };
  bool changed = false;
  while (rewrite_values(function, rule)) changed = true;
  return changed;
}

}  // namespace onnxc::passes
