#include "compiler/frontend/function_index.h"

#include "compiler/frontend/dependency_order.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::frontend {

FunctionIndex::FunctionIndex(const std::vector<Function>& functions) {
  for (const Function& function : functions) {
    if (!positions_.emplace(std::tuple(function.name, function.domain, function.overload), positions_.size()).second) {
      fail("function {} is defined twice", quote(function.name));
    }
  }
}

std::optional<size_t> FunctionIndex::find(const Node& node) const {
  const auto found = positions_.find(std::tie(node.op_type, node.domain, node.overload));
  if (found == positions_.end()) return std::nullopt;
  return found->second;
}

std::vector<size_t> callees_first(const Model& model) {
  const FunctionIndex index(model.functions);
  std::vector<std::vector<size_t>> callees;
  for (const Function& function : model.functions) {
    std::vector<size_t>& called = callees.emplace_back();
    const auto note_call = [&](const Node& node) {
      if (const auto callee = index.find(node)) called.push_back(*callee);
    };
    for_each_node(function.body, note_call);
    for (const Graph* graph : subgraphs(Node{.attributes = function.default_attributes})) {
      for_each_node(*graph, note_call);
    }
  }
  DependencyOrder sorted = dependency_order(callees);
  if (!sorted.cycle.empty()) {
    const auto name = [&](size_t position) { return quote(model.functions[position].name); };
    fail("function {} calls itself, and recursion is not allowed: {}", name(sorted.cycle.front()),
         describe_cycle(sorted.cycle, name));
  }
  return std::move(sorted.order);
}

}  // namespace onnxc::frontend
