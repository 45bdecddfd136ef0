#include "passes/fuse/fuse.h"

#include <algorithm>

#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/formula.h"
#include "compiler/ir/operands.h"
#include "compiler/ir/positions.h"
#include "compiler/support/error.h"
#include "passes/analysis/load_indices.h"
#include "passes/analysis/loop_nest.h"
#include "passes/analysis/open_sizes.h"
#include "passes/pipeline/remarks.h"

namespace onnxc::passes {
namespace {

using namespace ir;
using Kind = Expr::Kind;

// In the units of formula_cost: writing an element and fetching it again from a farther cache, and starting a kernel.
constexpr double round_trip_cost = 6;
constexpr double launch_cost = 2000;
/// Keeps code generation quick on long chains.
constexpr int64_t largest_formula = 160;
/// A formula of fewer parts is estimated in some microseconds.
constexpr int64_t shortest_chain = 24;
/// Each view whose divisions do not cancel multiplies the length of a position. Exported models stay far below this.
constexpr int64_t most_index_uses = 64;
/// Each broadcast of an open size adds such a factor to a stride. A stride over the axes of a slice has a few.
constexpr int64_t most_clamps = 8;

/// A node that is being put together.
struct Draft {
  Operation operation;
  Values operands;
};

/// `shape` is that of the result.
double cost_of(const Operation& operation, const Shape& shape) {
  if (const auto* compute = std::get_if<Compute>(&operation)) {
    const Compute loops = simplest_loops(*compute);
    return formula_cost(loops.element, loops.shape);
  }
  const auto* attention = std::get_if<FusedAttention>(&operation);
  if (attention == nullptr) return formula_cost(formulas_of(operation).front(), shape);
  double cost = 0;
  for (const auto& [input_shape, element] : inputs_of(*attention)) cost += formula_cost(element, input_shape);
  return cost;
}

double cost_of(const Node& node) { return cost_of(node.operation(), node.result().shape()); }
double saved_by_removing(Value value) {
  return round_trip_cost * high_estimate(value.type().element_count()) + launch_cost;
}

/// Whether `joined` repeats a reduction of its `parts` along an open axis. Estimates miss that where they take the axis
/// to be short, as they do the frames of a signal, and the time would grow with its square.
bool repeats_reduction(const Compute& joined, std::initializer_list<Compute> parts) {
  constexpr double long_axis = 1024;
  constexpr double tolerated_growth = 16;
  const auto cost_when_long = [](const Compute& compute) {
    const Compute loops = simplest_loops(compute);
    return formula_cost(loops.element, loops.shape, long_axis);
  };
  double apart = launch_cost;
  for (const Compute& part : parts) apart += cost_when_long(part);
  return cost_when_long(joined) > tolerated_growth * apart;
}

/// How often loop indices occur in `dim` when it is written out, counted until that is too often.
int64_t index_uses(const Dim& dim) {
  int64_t uses = 0;
  for (const Term& term : dim.terms()) {
    for (const auto& atom : term.factors) {
      if (atom->index_mask == 0) continue;
      uses += atom->kind == Atom::Kind::index ? 1 : index_uses(atom->left) + index_uses(atom->right);
      if (uses > most_index_uses) return uses;
    }
  }
  return uses;
}

bool is_too_long(const Dim& position) {
  return index_uses(position) > most_index_uses || std::ranges::any_of(position.terms(), [](const Term& term) {
           const auto is_clamp = [](const auto& atom) { return atom->kind == Atom::Kind::min; };
           return std::ranges::count_if(term.factors, is_clamp) > most_clamps;
         });
}

/// Whether no producer could fit, which is quicker to see than to try each.
bool is_full(const Operation& operation) {
  return std::ranges::any_of(formulas_of(operation),
                             [](const Expr& formula) { return formula_size(formula) >= largest_formula; });
}

bool is_too_large(const Operation& operation) {
  bool too_large = false;
  for (const Expr& formula : formulas_of(operation)) {
    too_large = too_large || formula_size(formula) > largest_formula;
    for_each_part(formula, [&](const Expr& part) {
      too_large = too_large || (part.kind() == Kind::dim && is_too_long(part.dim()));
    });
  }
  return too_large;
}

/// `element` of `node`, reading through `formula`, with each load of `source` replaced. Empty if `replacement` gives an
/// empty formula for one.
Expr replace_loads(const Expr& element, const Node& node, Value source, Formula& formula, const LoadRule& replacement) {
  bool complete = true;
  const Expr result = rewrite_loads(element, [&](const Expr& load, const IndicesIn& indices_in) {
    const Value operand = node.operand(load.operand());
    if (without_reshapes(operand) != source) return formula.read_flat(operand, load.argument(0));
    const Expr replaced = replacement(load, indices_in);
    complete = complete && !replaced.empty();
    return replaced.empty() ? load : replaced;
  });
  return complete ? result : Expr();
}

Formula formula_for(const Node& node) {
  const auto fixed = static_cast<ptrdiff_t>(fixed_operands(node.operation()));
  return {node.function(), node.result().shape(), {node.operands().begin(), node.operands().begin() + fixed}};
}

Value finish(Function& function, Draft draft) {
  drop_unread_operands(draft.operation, draft.operands);
  return function.make(std::move(draft.operation), std::move(draft.operands));
}

/// The contraction that makes `operand`, with `node` in its epilogue.
std::optional<Draft> joined_epilogue(const Node& node, const Compute& compute, Value operand) {
  const Value sums = without_reshapes(operand);
  if (!has_epilogue(sums.node().operation()) || !is_sole_use(operand) || compute.element.reduction_depth() > 0 ||
      sums.type().element_count() != node.result().type().element_count()) {
    return std::nullopt;
  }
  Formula formula = formula_for(sums.node());
  const Dim position = flatten_index(formula.index(), sums.shape());
  const Expr element = compute.shape == sums.shape()
                           ? compute.element
                           : at_index(compute.element, unflatten_index(position, compute.shape));
  Draft draft{sums.node().operation()};
  for (Expr* place : formulas_of(draft.operation)) *place = formula.adopt(*place, sums.node().operands());
  Expr& epilogue = *formulas_of(draft.operation).front();
  const Expr earlier = epilogue;
  epilogue = replace_loads(element, node, sums, formula, [&](const Expr& load, const IndicesIn& /*indices*/) {
    return load.argument(0) == Expr(position) ? earlier : Expr();
  });
  // Elements narrower than a byte cannot be stored tile by tile.
  if (epilogue.empty() || bit_width(epilogue.type()) < 8 || is_too_large(draft.operation)) return std::nullopt;
  if (cost_of(draft.operation, sums.shape()) > cost_of(node) + cost_of(sums.node()) + saved_by_removing(sums)) {
    return std::nullopt;
  }
  draft.operands = formula.operands();
  return draft;
}

std::optional<Draft> joined_epilogue(const Node& node, const Compute& compute) {
  for (const Value operand : node.operands()) {
    if (std::optional<Draft> draft = joined_epilogue(node, compute, operand)) return draft;
  }
  return std::nullopt;
}

/// Whether `node` reads `source` once at each of its own positions, and nowhere else. Joining them repeats no work.
bool reads_in_step(const Node& node, Value source) {
  const auto* compute = node.as<Compute>();
  if (compute == nullptr || compute->shape != source.shape() || compute->element.reduction_depth() > 0) return false;
  const Expr position = flatten_index(indices_over(compute->shape), compute->shape);
  bool in_step = true;
  for_each_part(compute->element, [&](const Expr& part) {
    if (part.kind() == Kind::load && without_reshapes(node.operand(part.operand())) == source)
      in_step = in_step && part.argument(0) == position;
  });
  return in_step;
}

/// Whether `compute` copies whole rows from places that a table gives. Its readers pay one more load for each row.
bool looks_up_rows(const Compute& compute) {
  const Expr& element = compute.element;
  if (element.kind() != Kind::load || element.argument(0).kind() == Kind::dim || compute.shape.empty()) return false;
  bool checks = false;
  for_each_part(element, [&](const Expr& part) { checks = checks || part.kind() == Kind::checked; });
  return !checks && constant_stride(element.argument(0), std::ssize(compute.shape) - 1) == 1;
}

/// Computes `operand` inside the formulas of `node`.
std::optional<Value> absorb_producer(const Node& node, Value operand) {
  const Value source = without_reshapes(operand);
  const auto* producer = source.as<Compute>();
  const bool dies = is_sole_use(operand);
  // What others still need is repeated here only if it is a single load.
  if (producer == nullptr || (!dies && producer->element.kind() == Kind::apply)) return std::nullopt;
  if (producer->element.reduction_depth() > 0 && (node.as<Compute>() == nullptr || !dies)) return std::nullopt;
  // An epilogue is the better place, and the next round will take it.
  if (joined_epilogue(source.node(), *producer)) return std::nullopt;
  Formula formula = formula_for(node);
  const Expr element = formula.adopt(producer->element, source.node().operands());
  Draft draft{node.operation()};
  for (Expr* place : formulas_of(draft.operation)) {
    *place = replace_loads(*place, node, source, formula, [&](const Expr& load, const IndicesIn& indices_in) {
      return load.argument(0).kind() == Kind::dim ? at_index(element, indices_in(producer->shape)) : Expr();
    });
    if (place->empty()) return std::nullopt;
  }
  if (is_too_large(draft.operation)) return std::nullopt;
  // Estimating each link of a long chain would take most of the compiler's time.
  const bool extends_chain = dies && producer->element.reduction_depth() == 0 &&
                             formula_size(producer->element) > shortest_chain && reads_in_step(node, source);
  if (!extends_chain) {
    const double budget = cost_of(node) + (dies || looks_up_rows(*producer) ? cost_of(source.node()) : 0) +
                          (dies ? saved_by_removing(source) : 0);
    if (cost_of(draft.operation, node.result().shape()) > budget) return std::nullopt;
  }
  if (producer->element.reduction_depth() > 0 && !is_static(draft.operation) &&
      repeats_reduction(std::get<Compute>(draft.operation), {*producer, *node.as<Compute>()})) {
    return std::nullopt;
  }
  draft.operands = formula.operands();
  return finish(node.function(), std::move(draft));
}

/// A formula that copies its operand in order is only a new name for it.
std::optional<Value> as_alias(const Node& node, const Compute& compute) {
  const Expr& element = compute.element;
  if (element.kind() != Kind::load ||
      element.argument(0) != Expr(flatten_index(indices_over(compute.shape), compute.shape))) {
    return std::nullopt;
  }
  const Value operand = node.operand(element.operand());
  if (operand.type().element_count() != product(compute.shape)) return std::nullopt;
  return reshape(operand, compute.shape);
}

/// Makes each tensor one operand, read directly rather than through a Reshape, so that its uses are counted right.
std::optional<Value> tidy_operands(const Node& node) {
  const auto optional = std::span(node.operands()).subspan(fixed_operands(node.operation()));
  const auto untidy = [&](Value v) { return v.as<Reshape>() != nullptr || std::ranges::count(optional, v) > 1; };
  if (std::ranges::none_of(optional, untidy)) return std::nullopt;
  Formula formula = formula_for(node);
  Draft draft{node.operation()};
  for (Expr* place : formulas_of(draft.operation)) *place = formula.adopt(*place, node.operands());
  draft.operands = formula.operands();
  return finish(node.function(), std::move(draft));
}

std::optional<Value> fuse_once(const Node& node) {
  if (formulas_of(node.operation()).empty()) return std::nullopt;
  const auto optional = std::span(node.operands()).subspan(fixed_operands(node.operation()));
  if (const auto* compute = node.as<Compute>()) {
    if (const std::optional<Value> alias = as_alias(node, *compute)) return alias;
    if (std::optional<Draft> draft = joined_epilogue(node, *compute))
      return reshape(finish(node.function(), std::move(*draft)), compute->shape);
  }
  if (is_full(node.operation())) return tidy_operands(node);
  for (const Value operand : optional) {
    if (const std::optional<Value> fused = absorb_producer(node, operand)) return fused;
  }
  return tidy_operands(node);
}

/// Of the many fusions, those into an epilogue are the ones that a user looks for. This runs when all are done.
void remark_on_epilogues(const Node& node) {
  if (has_epilogue(node.operation()) && formulas_of(node.operation()).front().kind() != Kind::accumulator) {
    return remark_applied({node.result()}, "are one kernel, with the element-wise work in its epilogue");
  }
  const auto* compute = node.as<Compute>();
  if (compute == nullptr || compute->element.reduction_depth() > 0 || compute->element.kind() != Kind::apply) return;
  for (const Value operand : node.operands()) {
    const Value sums = without_reshapes(operand);
    if (!has_epilogue(sums.node().operation()) || !is_sole_use(operand) || sums.shape() != compute->shape) continue;
    remark_missed({node.result()}, "is a kernel of its own, because it reads the result of " + name_in_model(sums) +
                                       " in another order, or would make too long an epilogue");
  }
}

}  // namespace

bool fuse(Function& function) {
  const Rule rule = [](const Node& node) -> std::optional<Values> {
    try {
      const std::optional<Value> fused = fuse_once(node);
      return fused ? std::optional(Values{*fused}) : std::nullopt;
    } catch (const UserError&) {
      return std::nullopt;  // A coefficient of a fused position overflowed. Apart, the nodes are fine.
    }
  };
  bool changed = false;
  while (function.rewrite(rule)) changed = true;
  for (const auto& node : function.nodes()) remark_on_epilogues(*node);
  return changed;
}

}  // namespace onnxc::passes
