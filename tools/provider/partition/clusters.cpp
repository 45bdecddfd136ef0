#include "tools/provider/partition/clusters.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "compiler/frontend/function_index.h"
#include "compiler/frontend/repeats/operator_traits.h"

namespace onnxc::provider {
namespace {

using frontend::Node;

int64_t size_of(const Node& node) {
  // The host runs these without a copy.
  constexpr auto views = std::to_array<std::string_view>({"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"});
  constexpr auto large_operators =
      std::to_array<std::string_view>({"Attention", "LSTM", "GRU", "RNN", "MoE", "Tree", "SVM"});
  if (std::ranges::count(views, node.op_type) > 0) return 0;
  const auto is_named = [&](std::string_view word) {
    return node.op_type.starts_with(word) || node.op_type.ends_with(word);
  };
  return frontend::is_contraction(node) || std::ranges::any_of(large_operators, is_named) ? 2 : 1;
}

}  // namespace

ClusterFinder::ClusterFinder(const frontend::Graph& graph) : graph_(graph) {
  for (size_t k = 0; k < graph.initializers.size(); ++k) initializers_[graph.initializers[k].name] = k;
  const auto is_known_early = [&](const std::string& name) {
    return initializers_.contains(name) || (producers_.contains(name) && is_auxiliary_[producers_.at(name)]);
  };
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    const Node& node = graph.nodes[position];
    std::vector<std::string>& names = reads_.emplace_back(node.inputs);
    std::ranges::copy(frontend::captured_names(node), std::back_inserter(names));
    std::erase(names, "");
    // A node that came with a reason to stay with the host does not list all its inputs.
    is_auxiliary_.push_back(node.doc.empty() &&
                            (frontend::reads_only_shape(node) || std::ranges::all_of(names, is_known_early)));
    for (const std::string& name : names) readers_[name].push_back(position);
    for (const std::string& name : node.outputs) {
      producers_[name] = position;
      readers_.try_emplace(name);
    }
  }
  for (const frontend::ValueInfo& output : graph.outputs) readers_[output.name].push_back(graph.nodes.size());
}

std::vector<NodeSet> ClusterFinder::find(const std::vector<bool>& stays_with_host) const {
  const size_t count = graph_.nodes.size();
  const auto gap = [&](size_t from, size_t to) -> size_t { return !stays_with_host[from] && stays_with_host[to]; };
  std::vector<size_t> rounds(count);
  for (size_t node = 0; node < count; ++node) {
    for (const std::string& name : reads_[node]) {
      if (const auto from = producers_.find(name); from != producers_.end())
        rounds[node] = std::max(rounds[node], rounds[from->second] + gap(from->second, node));
    }
  }
  for (size_t node = count; node-- > 0;) {
    if (stays_with_host[node] || !is_auxiliary_[node]) continue;
    size_t latest = count;
    for (const std::string& name : graph_.nodes[node].outputs) {
      for (const size_t reader : readers_.at(name)) {
        if (reader < count) latest = std::min(latest, rounds[reader] - gap(node, reader));
      }
    }
    if (latest < count) rounds[node] = latest;
  }
  std::vector<NodeSet> clusters(count);
  for (size_t node = 0; node < count; ++node) {
    if (!stays_with_host[node]) clusters[rounds[node]].push_back(node);
  }
  std::erase(clusters, NodeSet());
  return clusters;
}

Boundary ClusterFinder::boundary(const NodeSet& nodes) const {
  const auto is_inside = [&](size_t node) { return std::ranges::binary_search(nodes, node); };
  Boundary boundary;
  std::unordered_set<std::string_view> entering;
  for (const size_t node : nodes) {
    for (const std::string& name : reads_[node]) {
      if ((producers_.contains(name) && is_inside(producers_.at(name))) || !entering.insert(name).second) continue;
      if (initializers_.contains(name)) {
        boundary.constants.push_back(initializers_.at(name));
      } else {
        boundary.inputs.push_back(name);
      }
    }
    for (const std::string& name : graph_.nodes[node].outputs) {
      if (!std::ranges::all_of(readers_.at(name), is_inside)) boundary.outputs.push_back(name);
    }
  }
  return boundary;
}

int64_t ClusterFinder::size(const NodeSet& nodes) const {
  int64_t total = 0;
  for (const size_t position : nodes) {
    if (is_auxiliary_[position]) continue;
    total += size_of(graph_.nodes[position]);
    for (const frontend::Graph* subgraph : frontend::subgraphs(graph_.nodes[position]))
      frontend::for_each_node(*subgraph, [&](const Node& inner) { total += size_of(inner); });
  }
  return total;
}

}  // namespace onnxc::provider
