#pragma once

#include <cstddef>
#include <string>
#include <unordered_map>
#include <vector>

#include "compiler/frontend/model.h"

namespace onnxc::provider {

/// Positions in a graph, in ascending order.
using NodeSet = std::vector<size_t>;

/// The values that enter and leave a set of nodes.
struct Boundary {
  std::vector<std::string> inputs;
  /// Positions among the graph's initializers.
  std::vector<size_t> constants;
  std::vector<std::string> outputs;
};

/// Divides a graph among clusters and the host.
///
/// The host and the clusters take turns: in each round, the host runs what it can, and then one cluster runs all that
/// it can. So no path leaves a cluster and comes back to it, and no division has fewer clusters. Nodes that only
/// prepare weights or compute shapes then move to the last round that their readers allow, where they cost nothing.
class ClusterFinder {
 public:
  /// `graph` must outlive this.
  explicit ClusterFinder(const frontend::Graph& graph);

  /// In an order in which they can run.
  [[nodiscard]] std::vector<NodeSet> find(const std::vector<bool>& stays_with_host) const;
  [[nodiscard]] Boundary boundary(const NodeSet& nodes) const;
  /// The nodes that compute something. A product, a convolution or the like counts as two.
  [[nodiscard]] int64_t size(const NodeSet& nodes) const;
  /// The node's inputs, and what its subgraphs capture.
  [[nodiscard]] const std::vector<std::string>& reads(size_t node) const { return reads_[node]; }

 private:
  const frontend::Graph& graph_;
  std::unordered_map<std::string, size_t> initializers_;
  std::unordered_map<std::string, size_t> producers_;
  /// Of each value. The graph's outputs have a reader after the last node.
  std::unordered_map<std::string, NodeSet> readers_;
  std::vector<std::vector<std::string>> reads_;
  /// Whether a node depends only on constants and shapes.
  std::vector<bool> is_auxiliary_;
};

}  // namespace onnxc::provider
