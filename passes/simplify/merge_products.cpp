#include "passes/simplify/merge_products.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "passes/analysis/fixed_values.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// More than an exporter puts between a stored weight and its product.
constexpr int most_weight_steps = 8;

/// Text that is equal for weights that are stored and decoded alike, so that their kernels can take them side by side.
/// Empty for anything but views, casts and dequantization of weights.
std::string recipe_of(Value weights, int steps = most_weight_steps) {
  const Operation& operation = weights.node().operation();
  const std::string element(long_name(weights.element()));
  if (is_any_of<Parameter, Constant>(operation)) return element;
  const bool decodes = is_any_of<Dequantize, Center, SplitBytes>(operation) || is_map(weights, ScalarOp::cast) ||
                       is_map(weights, ScalarOp::sub) || is_map(weights, ScalarOp::mul);
  if (steps == 0 || !(decodes || is_view(weights))) return {};
  std::string recipe = decodes ? element : "";
  if (const auto* op = weights.as<Dequantize>()) {
    recipe += std::to_string(op->block) + "/" + std::to_string(op->axis) + (op->round_left ? "r" : "");
    for (const double level : op->levels) recipe += " " + std::to_string(level);
  }
  for (const Value operand : weights.node().operands()) {
    const std::string part = recipe_of(operand, steps - 1);
    if (part.empty()) return {};
    recipe += decodes ? "(" + part + ")" : part;
  }
  return recipe;
}

/// What `value` is a cast of, or adds a bias or a scale to. Else it is empty.
Value before_adjustment(Value value) {
  if (is_map(value, ScalarOp::cast)) return value.operand(0);
  if (!is_map(value, ScalarOp::add) && !is_map(value, ScalarOp::mul)) return {};
  const bool first = value.operand(0).shape() == value.shape();
  return first == (value.operand(1).shape() == value.shape()) ? Value() : value.operand(first ? 0 : 1);
}

/// The products whose only use, after such adjustments, is to be split into heads.
std::unordered_set<Value, ValueHash> split_into_heads(const Function& function) {
  std::unordered_set<Value, ValueHash> products;
  for (const auto& node : function.nodes()) {
    if (node->as<Reshape>() == nullptr || node->result().rank() < 2) continue;
    Value value = node->operand(0);
    while (value.uses() == 1 && before_adjustment(value)) value = before_adjustment(value);
    if (value.as<MatMul>() != nullptr && value.uses() == 1 && node->result().dim(-1) != value.dim(-1))
      products.insert(value);
  }
  return products;
}

/// The weights of a later product may not have been made yet.
Value made_here(Value weights) {
  if (weights.node().operands().empty()) return weights;
  Values operands;
  for (const Value operand : weights.node().operands()) operands.push_back(made_here(operand));
  return copy_node(weights.function(), weights.node(), operands).front();
}

struct Group {
  Values products;
  Values weights;
  Origins origins;
  Dim columns;
  Value merged;
};

Value merged_product(Value left, const Group& group) {
  Function& function = left.function();
  const Origins outer = function.set_origins(group.origins);
  Values parts;
  for (const Value weights : group.weights) parts.push_back(made_here(weights));
  const Value product = function.make(MatMul{}, {left, concat(parts, 1)});
  function.set_origins(outer);
  return product;
}

/// `kinds` counts the groups that read the same input.
void remark_on(Value product, const Group& group, size_t kinds) {
  if (product != group.products.front()) return;
  if (group.products.size() > 1) {
    remark_applied(group.products, "became one product, since they read the same input");
  } else if (kinds > 1) {
    remark_missed({product},
                  "stays apart from the other products of its input, because its weights are stored otherwise");
  }
}

}  // namespace

bool merge_products(Function& function) {
  function.sweep();
  FixedValues fixed(function);
  const auto candidates = split_into_heads(function);
  ValueMap<std::map<std::string, Group>> groups;
  bool merges = false;
  ValueMap<std::pair<Group*, Dim>> places;
  for (const auto& node : function.nodes()) {
    if (!candidates.contains(node->result())) continue;
    const Value weights = node->operand(1);
    const std::string recipe = recipe_of(weights);
    if (weights.rank() != 2 || recipe.empty() || !fixed.contains(weights) || fixed.contains(node->operand(0))) continue;
    Group& group = groups[node->operand(0)][recipe];
    merges = merges || !group.weights.empty();
    places[node->result()] = {&group, group.columns};
    group.products.push_back(node->result());
    group.weights.push_back(weights);
    group.origins.insert(group.origins.end(), node->origins().begin(), node->origins().end());
    group.columns = group.columns + weights.dim(1);
  }
  for (const auto& node : function.nodes()) {
    const auto found = places.find(node->result());
    if (found != places.end()) remark_on(node->result(), *found->second.first, groups.at(node->operand(0)).size());
  }
  if (!merges) return false;
  return rewrite_values(function, [&](Value value) {
    const auto found = places.find(value);
    if (found == places.end() || found->second.first->weights.size() < 2) return Value();
    Group& group = *found->second.first;
    if (!group.merged) group.merged = merged_product(value.operand(0), group);
    return slice(group.merged, -1, found->second.second, value.dim(-1));
  });
}

}  // namespace onnxc::passes
