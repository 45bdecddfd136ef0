#include "compiler/frontend/import/untangle.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "compiler/frontend/dependency_order.h"
#include "compiler/frontend/export/inline_calls.h"
#include "compiler/frontend/function_index.h"
#include "compiler/frontend/names.h"
#include "compiler/frontend/repeats/find_repeats.h"
#include "compiler/frontend/repeats/operator_traits.h"

// A fork translates the nodes after it twice, until its ranks agree. So n forks that are open at once make 2^n copies,
// while the same forks, each followed by its own consumers, make 2n.

namespace onnxc::frontend {
namespace {

bool may_fork(const Node& node) {
  if (is_standard(node, "If") || is_standard(node, "Loop")) return true;
  return is_standard(node, "Squeeze") && node.attributes.empty() && (node.inputs.size() < 2 || node.inputs[1].empty());
}

bool is_variadic(const Node& node) {
  const auto is = [&](std::string_view op_type) { return is_standard(node, op_type); };
  return node.inputs.size() > 2 && node.outputs.size() == 1 && (is("Sum") || is("Min") || is("Max") || is("Concat"));
}

/// A node of many inputs would keep the forks of all of them open.
void split_variadic_nodes(Graph& graph, NamePool& names) {
  std::unordered_set<std::string> after_forks;
  const auto follows_fork = [&](const std::string& name) { return after_forks.contains(name); };
  std::vector<Node> nodes;
  for (Node& node : graph.nodes) {
    const int64_t open_inputs = std::ranges::count_if(node.inputs, follows_fork);
    if (open_inputs > 0 || may_fork(node)) after_forks.insert(node.outputs.begin(), node.outputs.end());
    if (open_inputs < 2 || !is_variadic(node)) {
      nodes.push_back(std::move(node));
      continue;
    }
    node.name = std::string(display_name(node));
    const std::vector<std::string> inputs = std::move(node.inputs);
    node.inputs.clear();
    for (size_t k = 1; k < inputs.size(); ++k) {
      Node link = node;
      link.inputs = {k == 1 ? inputs.front() : nodes.back().outputs.front(), inputs[k]};
      if (k + 1 < inputs.size()) link.outputs = {names.claim(node.outputs.front())};
      nodes.push_back(std::move(link));
    }
  }
  graph.nodes = std::move(nodes);
}

std::vector<std::vector<size_t>> producers_of_each(const Graph& graph) {
  std::unordered_map<std::string, size_t> producers;
  std::vector<std::vector<size_t>> needs;
  for (const Node& node : graph.nodes) {
    std::vector<size_t>& own = needs.emplace_back();
    for (const std::vector<std::string>& names : {node.inputs, captured_names(node)}) {
      for (const std::string& name : names) {
        if (const auto found = producers.find(name); found != producers.end()) own.push_back(found->second);
      }
    }
    for (const std::string& name : node.outputs) {
      if (!name.empty()) producers[name] = needs.size() - 1;
    }
  }
  return needs;
}

/// List scheduling. Forks go last, in the order in which a walk from the outputs asks for them.
void postpone_forks(Graph& graph) {
  const std::vector<std::vector<size_t>> needs = producers_of_each(graph);
  const size_t count = needs.size();
  std::vector<std::vector<size_t>> users(count);
  std::vector<size_t> waiting(count);
  for (size_t node = 0; node < count; ++node) {
    waiting[node] = needs[node].size();
    for (const size_t needed : needs[node]) users[needed].push_back(node);
  }
  std::vector<size_t> last_nodes;
  for (size_t node = 0; node < count; ++node) {
    if (users[node].empty()) last_nodes.push_back(node);
  }
  std::vector<size_t> turns(count);
  size_t later = count;
  for (const size_t node : dependency_order(needs, last_nodes).order)
    turns[node] = may_fork(graph.nodes[node]) ? later++ : node;

  std::set<std::pair<size_t, size_t>> ready;
  for (size_t node = 0; node < count; ++node) {
    if (waiting[node] == 0) ready.emplace(turns[node], node);
  }
  std::vector<Node> nodes;
  while (!ready.empty()) {
    const size_t node = ready.extract(ready.begin()).value().second;
    nodes.push_back(std::move(graph.nodes[node]));
    for (const size_t user : users[node]) {
      if (--waiting[user] == 0) ready.emplace(turns[user], user);
    }
  }
  graph.nodes = std::move(nodes);
}

void untangle(Graph& graph, NamePool& names) {
  for (Node& node : graph.nodes) edit_subgraphs(node, [&](Graph& subgraph) { untangle(subgraph, names); });
  if (std::ranges::none_of(graph.nodes, may_fork)) return;
  split_variadic_nodes(graph, names);
  postpone_forks(graph);
}

void untangle(Graph& graph) {
  NamePool names(graph);
  untangle(graph, names);
}

}  // namespace

Model untangled(Model model) {
  inline_calls(model, [](const Function& function) {
    const auto may_hold_fork = [](const Node& node) { return may_fork(node) || node.domain == outlined_domain; };
    return function.domain == outlined_domain && std::ranges::any_of(function.body.nodes, may_hold_fork);
  });
  untangle(model.graph);
  for (Function& function : model.functions) untangle(function.body);
  return model;
}

}  // namespace onnxc::frontend
