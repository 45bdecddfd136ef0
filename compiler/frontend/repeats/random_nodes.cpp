#include "compiler/frontend/repeats/random_nodes.h"

#include <algorithm>
#include <functional>
#include <unordered_set>

#include "compiler/frontend/function_index.h"

namespace onnxc::frontend {
namespace {

constexpr std::string_view mark = "onnx_compile.random";

using Names = std::unordered_set<std::string>;

bool is_false(const Tensor& tensor) {
  return tensor.type() == ElementType::boolean && tensor.size() == 1 && tensor.at(0).as_int() == 0;
}

void find_false_constants(const Graph& graph, Names& names) {
  for (const Initializer& initializer : graph.initializers) {
    if (is_false(initializer.value)) names.insert(initializer.name);
  }
  for (const Node& node : graph.nodes) {
    for (const Graph* subgraph : subgraphs(node)) find_false_constants(*subgraph, names);
    const std::optional<Tensor> constant = constant_value(node);
    const bool copies_one = node.op_type == "Identity" && node.inputs.size() == 1 && names.contains(node.inputs[0]);
    if ((constant && is_false(*constant)) || copies_one) names.insert(node.outputs.begin(), node.outputs.end());
  }
}

bool is_random_operator(const Node& node, const Names& false_constants) {
  constexpr size_t training_mode = 2;
  if (!node.domain.empty()) return false;
  if (node.op_type == "Dropout") {
    if (node.inputs.size() <= training_mode) return false;
    return !node.inputs[training_mode].empty() && !false_constants.contains(node.inputs[training_mode]);
  }
  return node.op_type.starts_with("Random") || node.op_type == "Bernoulli" || node.op_type == "Multinomial";
}

/// Calls `edit` on the nodes that are `chosen`, and returns whether there are any.
bool edit_nodes(Graph& graph, const std::function<bool(const Node&)>& chosen, void (*edit)(Node&)) {
  bool found = false;
  for_each_node(graph, [&](const Node& node) { found = found || chosen(node); });
  if (!found) return false;
  for (Node& node : graph.nodes) {
    if (chosen(node)) edit(node);
    edit_subgraphs(node, [&](Graph& subgraph) { edit_nodes(subgraph, chosen, edit); });
  }
  return true;
}

}  // namespace

void mark_random_nodes(Model& model) {
  const FunctionIndex index(model.functions);
  std::vector<bool> function_draws(model.functions.size());
  const auto mark_in = [&](Graph& graph) {
    Names false_constants;
    find_false_constants(graph, false_constants);
    const auto draws = [&](const Node& node) -> bool {
      const std::optional<size_t> callee = index.find(node);
      return callee ? function_draws[*callee] : is_random_operator(node, false_constants);
    };
    return edit_nodes(graph, draws,
                      [](Node& node) { node.metadata.insert(node.metadata.begin(), {std::string(mark), ""}); });
  };
  for (const size_t position : callees_first(model)) function_draws[position] = mark_in(model.functions[position].body);
  mark_in(model.graph);
}

void unmark_random_nodes(Model& model) {
  const auto unmark = [](Node& node) { node.metadata.erase(node.metadata.begin()); };
  edit_nodes(model.graph, is_marked_random, unmark);
  for (Function& function : model.functions) edit_nodes(function.body, is_marked_random, unmark);
}

bool is_marked_random(const Node& node) { return !node.metadata.empty() && node.metadata.front().key == mark; }

}  // namespace onnxc::frontend
