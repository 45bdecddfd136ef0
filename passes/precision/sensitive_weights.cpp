#include "passes/precision/sensitive_weights.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "compiler/ir/classify.h"

namespace onnxc::passes {
namespace {

using namespace ir;
using Nodes = std::unordered_set<const Node*>;

constexpr int64_t fewest_words = 4096;
constexpr int64_t widest_rotation = 256;

bool is_static_matrix(Value x) { return x.rank() == 2 && static_sizes(x.shape()); }

/// The nodes that reach the query, key or value of an attention with no product on the way.
Nodes before_attention(const Function& function) {
  constexpr size_t projected = 3;
  Nodes found;
  for (const auto& node : function.nodes() | std::views::reverse) {
    const bool attends = node->as<Attention>() != nullptr;
    if (!attends && (!found.contains(node.get()) || is_any_of<MatMul, Conv, Call, If, Loop>(node->operation())))
      continue;
    for (size_t k = 0; k < (attends ? projected : node->operands().size()); ++k) found.insert(&node->operand(k).node());
  }
  return found;
}

/// The products, and the element-wise work on them.
Nodes activations(const Function& function) {
  Nodes found;
  const auto is_found = [&](Value x) { return found.contains(&x.node()); };
  for (const auto& node : function.nodes()) {
    const bool follows = node->as<Map>() != nullptr || is_view(node->operation());
    if (node->as<MatMul>() != nullptr || (follows && std::ranges::any_of(node->operands(), is_found)))
      found.insert(node.get());
  }
  return found;
}

Values gathered_tables(const Function& function) {
  Values tables;
  for (const auto& node : function.nodes()) {
    const auto* op = node->as<Gather>();
    if (op != nullptr && op->axis == 0 && is_static_matrix(node->operand(0))) tables.push_back(node->operand(0));
  }
  return tables;
}

}  // namespace

Value stored_matrix(Value weights) { return weights.as<Transpose>() != nullptr ? weights.operand(0) : weights; }

bool is_vocabulary(Value table) {
  return table.dim(0).value() >= fewest_words && table.dim(1).value() > widest_rotation;
}

ValueMap<Sensitivity> sensitive_weights(const Function& function) {
  const Nodes projections = before_attention(function);
  const Nodes activated = activations(function);
  const Values tables = gathered_tables(function);
  ValueMap<Sensitivity> found;
  for (const auto& node : function.nodes()) {
    if (node->as<MatMul>() == nullptr || !is_static_matrix(node->operand(1))) continue;
    const Value weights = node->operand(1);
    const Value stored = stored_matrix(weights);
    const auto is_scored = [&](Value table) {
      return table.shape() == Shape{weights.dim(1), weights.dim(0)} && (table == stored || is_vocabulary(table));
    };
    if (std::ranges::any_of(tables, is_scored)) {
      found[stored] = Sensitivity::vocabulary;
    } else if (projections.contains(node.get())) {
      found.try_emplace(stored, Sensitivity::attention);
    } else if (activated.contains(&node->operand(0).node()) && weights.dim(0).value() >= 2 * weights.dim(1).value()) {
      found.try_emplace(stored, Sensitivity::narrowing);
    }
  }
  return found;
}

}  // namespace onnxc::passes
