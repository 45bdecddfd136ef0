#include "compiler/frontend/names.h"

#include "compiler/frontend/function_index.h"

namespace onnxc::frontend {

NamePool::NamePool(const Graph& graph) {
  for_each_definition(graph, [&](const std::string& name) { taken_.try_emplace(name, 1); });
}

std::string NamePool::claim(const std::string& wanted) {
  if (taken_.try_emplace(wanted, 1).second) return wanted;
  while (true) {
    std::string name = wanted + "_" + std::to_string(++taken_[wanted]);
    if (taken_.try_emplace(name, 1).second) return name;
  }
}

void for_each_definition(const Graph& graph, const std::function<void(const std::string&)>& visit) {
  for (const ValueInfo& input : graph.inputs) visit(input.name);
  for (const Initializer& initializer : graph.initializers) visit(initializer.name);
  for (const Node& node : graph.nodes) {
    for (const Graph* subgraph : subgraphs(node)) for_each_definition(*subgraph, visit);
    for (const std::string& output : node.outputs) {
      if (!output.empty()) visit(output);
    }
  }
}

void rename_values(Node& node, const std::function<void(std::string&)>& rename) {
  for (std::string& input : node.inputs) {
    if (!input.empty()) rename(input);
  }
  edit_subgraphs(node, [&](Graph& subgraph) { rename_values(subgraph, rename); });
  for (std::string& output : node.outputs) {
    if (!output.empty()) rename(output);
  }
}

void rename_values(Graph& graph, const std::function<void(std::string&)>& rename) {
  for (ValueInfo& input : graph.inputs) rename(input.name);
  for (Initializer& initializer : graph.initializers) rename(initializer.name);
  for (Node& node : graph.nodes) rename_values(node, rename);
  for (ValueInfo& output : graph.outputs) rename(output.name);
  for (ValueInfo& info : graph.value_infos) rename(info.name);
}

}  // namespace onnxc::frontend
