#include "backends/cpu/passes/absorb_views.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/ir/classify.h"
#include "compiler/ir/conv_weights.h"
#include "compiler/ir/direct_operands.h"
#include "compiler/ir/formula.h"
#include "compiler/ir/left_operand.h"
#include "compiler/ir/operands.h"
#include "compiler/ir/packing.h"
#include "compiler/ir/rounded_blocks.h"
#include "passes/analysis/loop_nest.h"
#include "passes/analysis/open_sizes.h"
#include "passes/pipeline/matcher.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// In words. On Zen 3, the pointers to shorter runs cost more than the copy.
constexpr int64_t shortest_run = 32;
/// Fewer rows have a kernel of their own, which takes each in one piece. Their copy costs little.
constexpr int64_t fewest_rows_in_pieces = 16;
/// A direct contraction repeats the code of an operand several times, and evaluates some elements twice. These bounds
/// admit a scale, a cast or a leaky ReLU.
constexpr int64_t largest_operand_formula = 16;
constexpr double costliest_operand_formula = 8;

double fewest_rows(const Shape& left) { return low_estimate(product(std::span(left).first(left.size() - 1))); }

/// `value` over the operands of the formula that makes it, if one does.
std::optional<Compute> formula_of(Value value) {
  const auto* formula = without_reshapes(value).as<Compute>();
  if (formula == nullptr || without_reshapes(value).node().operands().empty()) return std::nullopt;
  if (value.shape() == formula->shape) return *formula;
  if (product(value.shape()) != product(formula->shape)) return std::nullopt;
  const Dim position = flatten_index(indices_over(value.shape()), value.shape());
  return Compute{value.shape(), at_index(formula->element, unflatten_index(position, formula->shape))};
}

/// The left operand of `node` as a view of the operands of the formula that makes it, if reading through that pays.
std::optional<Compute> view_for(const Node& node) {
  if (!is_contraction(node.operation()) || formulas_of(node.operation()).size() > 1) return std::nullopt;
  const Value left = node.operand(0);
  const std::optional<Compute> formula = formula_of(left);
  if (!formula) return std::nullopt;
  const Compute& view = *formula;
  const int64_t in_word = elements_in_word(left.element());
  const std::optional<Dim> run = longest_run(view, shortest_run * in_word);
  if (!run || run->range().max < shortest_run * in_word || mod(*run, in_word) != 0) return std::nullopt;
  const bool whole = *run == view.shape.back();
  const auto* matmul = node.as<PackedMatMul>();
  const bool is_quantized = matmul != nullptr && matmul->format && !is_rounded(*matmul->format);
  const bool takes_it = matmul == nullptr
                            ? whole || (node.operand(1).dim(0) == 1 && conv_weights(node).group_width == 0)
                            : (whole && view.element.kind() == Expr::Kind::load) ||
                                  (!is_quantized && fewest_rows(view.shape) >= fewest_rows_in_pieces);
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

/// Whether a direct contraction is better off evaluating `formula` itself, as its operand `k`.
bool is_worth_reading(const Node& node, size_t k, const Compute& formula) {
  const Expr& element = formula.element;
  const bool is_conv = node.as<PlanarConv>() != nullptr;
  const int64_t last = std::ssize(formula.shape) - 1;
  const int64_t other = is_conv ? 1 : last - 1;
  if (element.reduction_depth() > 0 ||
      !(lies_along(element, last) || (element.depends_on(other) && lies_along(element, other)))) {
    return false;
  }
  if (element.kind() == Expr::Kind::load) return true;
  const auto is_quantized = [](Value operand) { return bit_width(operand.element()) <= 8; };
  // These operands are evaluated about once. The others are read again for each block of the result.
  const bool is_copied = is_conv || (k == 1 && typical(formula.shape.back()) >= shortest_run);
  return is_copied && is_sole_use(node.operand(k)) && formula_size(element) <= largest_operand_formula &&
         formula_cost(element, formula.shape) <= costliest_operand_formula * high_estimate(product(formula.shape)) &&
         std::ranges::none_of(without_reshapes(node.operand(k)).node().operands(), is_quantized);
}

/// A direct contraction with a formula in the place of operand `k`, or null.
Value read_directly(const Node& node, size_t k) {
  Operation operation = node.operation();
  auto* product = std::get_if<DirectMatMul>(&operation);
  auto* conv = std::get_if<PlanarConv>(&operation);
  if (product == nullptr && (conv == nullptr || k != 0)) return {};
  auto [shape, element] = product == nullptr ? std::tie(conv->left_shape, conv->left)
                          : k == 0           ? std::tie(product->left_shape, product->left)
                                             : std::tie(product->right_shape, product->right);
  const std::optional<Compute> given = element.empty() ? formula_of(node.operand(k)) : std::nullopt;
  if (!given || !is_worth_reading(node, k, *given)) return {};
  const Values& viewed = without_reshapes(node.operand(k)).node().operands();
  const auto typed = std::ranges::find(viewed, given->element.type(), &Value::element);
  Values fixed{node.operand(0), node.operand(1)};
  fixed[k] = typed != viewed.end() ? without_reshapes(*typed) : fixed[1 - k];
  Formula formula(node.function(), node.result().shape(), fixed);
  for (Expr* place : formulas_of(operation)) *place = formula.adopt(*place, node.operands());
  shape = given->shape;
  element = formula.adopt(given->element, viewed);
  return node.function().make(std::move(operation), formula.operands());
}

}  // namespace

bool absorb_views(Function& function) {
  function.sweep();
  bool changed = false;
  for (const size_t k : {0, 1}) {
    changed |= rewrite_values(function, [&](Value value) {
      return is_direct_contraction(value.node().operation()) ? read_directly(value.node(), k) : Value();
    });
  }
  const auto stored = stored_values(function);
  std::unordered_set<const Node*> readers;
  for (const auto& node : function.nodes()) {
    if (is_contraction(node->operation()) && !stored.contains(without_reshapes(node->operand(0))))
      readers.insert(node.get());
  }
  changed |= rewrite_values(function, [&](Value value) {
    const std::optional<Compute> view = readers.contains(&value.node()) ? view_for(value.node()) : std::nullopt;
    return view ? read_through(value.node(), *view) : Value();
  });
  return changed;
}

}  // namespace onnxc::passes
