#include "backends/gpu/passes/scatters.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "compiler/ir/build.h"
#include "compiler/ir/formula.h"
#include "compiler/ir/operands.h"
#include "passes/analysis/loop_nest.h"
#include "passes/pipeline/matcher.h"

namespace onnxc::backends::gpu {
namespace {

using ir::Expr;
using ir::Node;
using ir::Value;

/// Of positions that several scatters share, or the zeros that they write.
constexpr int64_t largest_repeated_formula = 8;
/// More than a shape has.
constexpr int64_t fewest_tabulated = 16;
/// The updates of a layer's two caches are a few nodes apart. Moving farther would only keep tensors alive.
constexpr ptrdiff_t farthest_move = 16;

/// The formula that makes `value`, if the scatter into `data` had better evaluate it.
const ir::Compute* formula_of(Value value, Value data) {
  const Value source = without_reshapes(value);
  const auto* compute = source.as<ir::Compute>();
  if (compute == nullptr || compute->element.reduction_depth() > 0) return nullptr;
  const ir::Values& read = source.node().operands();
  // The scatter may come to overwrite its data.
  const bool reads_data = std::ranges::count(read, without_reshapes(data), ir::without_reshapes) > 0;
  const bool is_cheap = passes::formula_size(compute->element) <= largest_repeated_formula;
  return !reads_data && (is_sole_use(value) || (is_cheap && std::ranges::all_of(read, passes::is_literal))) ? compute
                                                                                                            : nullptr;
}

Value absorb(ir::Scatter op, Value value) {
  const Value data = value.operand(0);
  const Value positions = value.operand(1);
  const Value updates = value.operand(2);
  const auto is_data = [&](Value other) { return without_reshapes(other) == without_reshapes(data); };
  // Every block that owns a part of the result looks at all positions, unless they are known to differ.
  const ir::Compute* of_positions = op.distinct ? formula_of(positions, data) : nullptr;
  const ir::Compute* of_updates = formula_of(updates, data);
  if ((of_positions == nullptr && of_updates == nullptr) || is_data(positions) || is_data(updates) ||
      bit_width(data.element()) < 8) {
    return {};
  }
  op.shape = (of_updates != nullptr ? of_updates : of_positions)->shape;
  ir::Formula formula(value.function(), op.shape, {data});
  const Dim place = flatten_index(formula.index(), op.shape);
  const auto element_of = [&](Value tensor, const ir::Compute* compute) {
    if (compute == nullptr) return formula.read_flat(tensor, place);
    const Expr element = formula.adopt(compute->element, without_reshapes(tensor).node().operands());
    return compute->shape == op.shape ? element : at_index(element, unflatten_index(place, compute->shape));
  };
  op.position = element_of(positions, of_positions);
  op.update = element_of(updates, of_updates);
  return value.function().make(op, formula.operands());
}

/// Puts the scatter at `first` and a later one next to each other, if one can pass the nodes between them. Returns the
/// place of the second, or `first`.
auto adjoin(const ir::Function& function, std::vector<size_t>& order, std::vector<size_t>::iterator first) {
  const Node& earlier = *function.nodes()[*first];
  std::unordered_set<const Node*> between;
  bool can_sink = true;
  bool can_rise = true;
  for (auto second = first + 1; second != order.end() && second - first <= farthest_move; ++second) {
    const Node& node = *function.nodes()[*second];
    const auto is_between = [&](Value operand) { return between.contains(&operand.node()); };
    const bool is_dependent = std::ranges::count(node.operands(), earlier.result()) > 0;
    if (node.as<ir::Scatter>() != nullptr && !is_dependent) {
      if (can_rise && std::ranges::none_of(node.operands(), is_between)) {
        std::rotate(first + 1, second, second + 1);
        return first + 1;
      }
      if (can_sink) std::rotate(first, first + 1, second);
      return can_sink ? second : first;
    }
    between.insert(&node);
    can_sink = can_sink && !is_dependent;
    // A check may guard the later scatter.
    can_rise = can_rise && !node.has_effect();
  }
  return first;
}

}  // namespace

bool tabulate_positions(ir::Function& function) {
  return passes::rewrite_values(function, [&](ir::Value value) {
    const auto* op = value.as<ir::Dims>();
    if (op == nullptr || op->element != ElementType::i64 || std::ssize(op->values) < fewest_tabulated)
      return ir::Value();
    ir::Ints distances;
    for (const Dim& position : op->values) {
      const Dim distance = position - op->values.front();
      if (!distance.is_constant()) return ir::Value();
      distances.push_back(distance.value());
    }
    const ir::Value table = constant(function, Tensor::from_ints(ElementType::i64, op->shape, distances));
    ir::Formula formula(function, value.shape());
    return formula.finish(formula.read(table, formula.index()) + Expr(op->values.front()));
  });
}

bool absorb_into_scatters(ir::Function& function) {
  function.sweep();
  return passes::rewrite_values(function, [](Value value) {
    const auto* op = value.as<ir::Scatter>();
    return op != nullptr && op->position.empty() ? absorb(*op, value) : Value();
  });
}

bool adjoin_scatters(ir::Function& function) {
  function.sweep();
  const auto& nodes = function.nodes();
  std::vector<size_t> order(nodes.size());
  std::iota(order.begin(), order.end(), 0);
  for (auto first = order.begin(); first != order.end(); ++first) {
    if (nodes[*first]->as<ir::Scatter>() != nullptr) first = adjoin(function, order, first);
  }
  const bool changed = !std::ranges::is_sorted(order);
  if (changed) function.reorder(order);
  return changed;
}

}  // namespace onnxc::backends::gpu
