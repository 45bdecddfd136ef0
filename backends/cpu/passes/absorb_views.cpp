#include "backends/cpu/passes/absorb_views.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/ir/classify.h"
#include "compiler/ir/formula.h"
#include "compiler/ir/left_operand.h"
#include "compiler/ir/operands.h"
#include "compiler/ir/packing.h"
#include "passes/analysis/open_sizes.h"
#include "passes/pipeline/matcher.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// In words. On Zen 3, the pointers to shorter runs cost more than the copy.
constexpr int64_t shortest_run = 32;
/// Fewer rows have a kernel of their own, which takes each in one piece. Their copy costs little.
constexpr int64_t fewest_rows_in_pieces = 16;

double fewest_rows(const Shape& left) { return low_estimate(product(std::span(left).first(left.size() - 1))); }

/// The left operand of `node` as a view of the operands of the formula that makes it, if reading through that pays.
std::optional<Compute> view_for(const Node& node) {
  if (!is_contraction(node.operation()) || formulas_of(node.operation()).size() > 1) return std::nullopt;
  const Value left = node.operand(0);
  const auto* formula = without_reshapes(left).as<Compute>();
  if (formula == nullptr || without_reshapes(left).node().operands().empty()) return std::nullopt;
  Compute view{left.shape(), formula->element};
  if (view.shape != formula->shape) {
    if (product(view.shape) != product(formula->shape)) return std::nullopt;
    view.element =
        at_index(view.element, unflatten_index(flatten_index(indices_over(view.shape), view.shape), formula->shape));
  }
  const int64_t in_word = elements_in_word(left.element());
  const std::optional<Dim> run = longest_run(view, shortest_run * in_word);
  if (!run || run->range().max < shortest_run * in_word || mod(*run, in_word) != 0) return std::nullopt;
  const bool whole = *run == view.shape.back();
  const auto* matmul = node.as<PackedMatMul>();
  const bool takes_it = matmul == nullptr ? whole || node.operand(1).dim(0) == 1
                                          : (whole && view.element.kind() == Expr::Kind::load) ||
                                                (!matmul->format && fewest_rows(view.shape) >= fewest_rows_in_pieces);
  return takes_it ? std::optional(view) : std::nullopt;
}

/// The values that must be stored even if every contraction that can reads through them.
std::unordered_set<Value, ValueHash> stored_values(const Function& function) {
  std::unordered_set<Value, ValueHash> stored;
  for (const Value result : function.results()) stored.insert(without_reshapes(result));
  for (const auto& node : function.nodes()) {
    if (node->as<Reshape>() != nullptr) continue;
    const bool absorbs = view_for(*node).has_value();
    for (const Value operand : std::span(node->operands()).subspan(absorbs ? 1 : 0))
      stored.insert(without_reshapes(operand));
    if (!absorbs) continue;
    for_each_part(formulas_of(node->operation()).front(), [&](const Expr& part) {
      if (part.kind() == Expr::Kind::load) stored.insert(without_reshapes(node->operand(part.operand())));
    });
  }
  return stored;
}

/// Null if the view reads nothing.
Value read_through(const Node& node, Compute view) {
  const Values& viewed = without_reshapes(node.operand(0)).node().operands();
  Values fixed(node.operands().begin(),
               node.operands().begin() + static_cast<ptrdiff_t>(fixed_operands(node.operation())));
  const auto typed = std::ranges::find(viewed, view.element.type(), &Value::element);
  if (typed == viewed.end()) return {};
  fixed[0] = without_reshapes(*typed);
  Formula formula(node.function(), node.result().shape(), fixed);
  Operation operation = node.operation();
  Expr& epilogue = *formulas_of(operation).front();
  epilogue = formula.adopt(epilogue, node.operands());
  view.element = formula.adopt(view.element, viewed);
  set_left_operand(operation, view);
  return node.function().make(std::move(operation), formula.operands());
}

}  // namespace

bool absorb_views(Function& function) {
  function.sweep();
  const auto stored = stored_values(function);
  std::unordered_set<const Node*> readers;
  for (const auto& node : function.nodes()) {
    if (is_contraction(node->operation()) && !stored.contains(without_reshapes(node->operand(0))))
      readers.insert(node.get());
  }
  return rewrite_values(function, [&](Value value) {
    const std::optional<Compute> view = readers.contains(&value.node()) ? view_for(value.node()) : std::nullopt;
    return view ? read_through(value.node(), *view) : Value();
  });
}

}  // namespace onnxc::passes
