#pragma once

#include <vector>

#include "compiler/frontend/ops/forest.h"

namespace onnxc::frontend::ops {

/// A forest whose every test is `threshold < key`, as ir::DecisionTrees needs, and in which equal subtrees are one.
struct DecisionGraph {
  /// What the leaves under a vertex vote for, if not one target.
  static constexpr int64_t no_target = -1;
  static constexpr int64_t several_targets = -2;

  struct Vertex {
    [[nodiscard]] bool is_leaf() const { return depth == 0; }

    int64_t column = 0;
    uint64_t threshold = 0;
    /// The vertices for a key up to the threshold, and above it.
    int64_t low = 0;
    int64_t high = 0;
    /// Of a leaf: its place in `ballots`.
    int64_t ballot = 0;
    int64_t target = no_target;
    /// The most steps to a leaf, their mean, and the leaves that this mean is over.
    int64_t depth = 0;
    double mean_depth = 0;
    double leaves = 1;
  };

  /// The votes of one leaf, with each target once.
  using Ballot = std::vector<std::pair<int64_t, Scalar>>;

  /// `type` is that of the features and the votes. Throws UserError unless the nodes form trees.
  DecisionGraph(const Forest& forest, ElementType type, ReduceKind combine);

  /// [rows, columns], from [rows, features].
  [[nodiscard]] Value keys_of(Value rows) const;

  /// The first is a leaf without votes.
  std::vector<Vertex> vertices;
  Ints roots;
  std::vector<Ballot> ballots;
  /// There is a column for each of these features, ascending, under each of these keys for a NaN.
  Ints features;
  std::vector<uint64_t> nan_keys;
};

}  // namespace onnxc::frontend::ops
