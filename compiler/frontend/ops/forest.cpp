#include "compiler/frontend/ops/forest.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "compiler/frontend/ops/decision_graph.h"
#include "compiler/ir/decision_trees.h"

// Lays a forest out in the tables of ir::DecisionTrees. Its trees are dealt into groups, whose votes a formula then
// combines. That spreads even one row over threads, keeps the nodes of a group in the cache, and blocks the long sum.

namespace onnxc::frontend::ops {
namespace {

using Vertex = DecisionGraph::Vertex;

constexpr int64_t largest_table = int64_t{1} << 28;
/// Half of the smallest second-level cache in use.
constexpr int64_t group_bytes = 256 << 10;
/// A kernel walks this many trees at once for a single row.
constexpr int64_t fewest_trees_in_group = 8;
/// As for any running float total.
constexpr int64_t most_trees_in_group = 256;
/// Each group has its own result for every row, so large trees make no more groups than this.
constexpr int64_t most_groups_for_cache = 16;

void check_table_size(int64_t rows, int64_t width) {
  if (element_count(Ints{rows, width}) > largest_table)
    fail("the trees exceed the limit of {} table entries", largest_table);
}

/// The roots of each target's trees, if each tree has one target and they are about evenly spread, as in a boosted
/// classifier. Else all roots as one list.
std::vector<Ints> roots_by_target(const DecisionGraph& graph, int64_t targets) {
  if (targets < 2 || targets > std::ssize(graph.roots)) return {graph.roots};
  std::vector<Ints> lists(targets);
  for (const int64_t root : graph.roots) {
    const int64_t target = graph.vertices[root].target;
    if (target == DecisionGraph::several_targets) return {graph.roots};
    Ints& list = lists[std::max<int64_t>(target, 0)];
    list.push_back(root);
    if (std::ssize(list) * targets > 2 * std::ssize(graph.roots)) return {graph.roots};
  }
  return lists;
}

/// The table of nodes. Each tree lies in one piece, but for what it shares with an earlier one.
class NodeTable {
 public:
  NodeTable(const DecisionGraph& graph, ElementType type)
      : graph_(graph), type_(type), children_(graph.vertices.size(), -1) {}

  /// Returns the position of the root. Two roots share a pair.
  int64_t add_tree(int64_t root) {
    const int64_t position = spare_ >= 0 ? spare_ : add_pair();
    spare_ = spare_ >= 0 ? -1 : position + 1;
    std::vector<std::pair<int64_t, int64_t>> pending{{position, root}};
    while (!pending.empty()) {
      const auto [node, number] = pending.back();
      pending.pop_back();
      const Vertex& vertex = graph_.vertices[number];
      int64_t& children = children_[number];
      if (!vertex.is_leaf() && children < 0) {
        children = add_pair();
        pending.insert(pending.end(), {{children + 1, vertex.high}, {children, vertex.low}});
      }
      words_[node + trees::threshold] = vertex.is_leaf() ? -1 : static_cast<int64_t>(vertex.threshold);
      words_[node + trees::column] = vertex.column;
      words_[node + trees::children] = vertex.is_leaf() ? node : children;
      words_[node + trees::vote_row] = vertex.ballot;
    }
    return position;
  }

  [[nodiscard]] Tensor tensor() const { return Tensor::from_ints(type_, {std::ssize(words_)}, words_); }

 private:
  int64_t add_pair() {
    const int64_t position = std::ssize(words_);
    check_table_size(position, 1);
    words_.resize(position + trees::pair_words);
    return position;
  }

  const DecisionGraph& graph_;
  ElementType type_;
  /// By vertex: the position of its pair, once it has one.
  Ints children_;
  int64_t spare_ = -1;
  Ints words_;
};

/// The pure leaves of a random forest all vote 1 / trees. Counted in that unit their sums are exact in any order, so
/// classes with equally many votes tie, and the first wins, as in scikit-learn. For other votes the unit is 1.
double vote_unit(const std::vector<Forest::Vote>& votes, ElementType type) {
  double largest = 0;
  for (const Forest::Vote& vote : votes) largest = std::max(largest, std::abs(vote.weight));
  const auto full = std::ranges::count(votes, largest, &Forest::Vote::weight);
  const auto cast_votes = std::ssize(votes) - std::ranges::count(votes, 0.0, &Forest::Vote::weight);
  const double unit = Scalar::from_double(type, largest).as_double();
  return 2 * full > cast_votes && unit >= std::numeric_limits<float>::min() && unit < 1 ? unit : 1;
}

Tensor vote_table(const DecisionGraph& graph, int64_t width, Scalar none, double unit) {
  check_table_size(std::ssize(graph.ballots), width);
  Tensor table = Tensor::uninitialized(none.type(), {std::ssize(graph.ballots), width});
  for (int64_t k = 0; k < table.size(); ++k) table.set(k, none);
  for (int64_t row = 0; row < std::ssize(graph.ballots); ++row) {
    for (const auto& [target, weight] : graph.ballots[row])
      table.set(row * width + (width == 1 ? 0 : target), Scalar::from_double(none.type(), weight.as_double() / unit));
  }
  return table;
}

int64_t rounded_up_quotient(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// For a list of `count` trees, whose nodes take `bytes`.
int64_t group_count(int64_t count, int64_t bytes) {
  const int64_t for_cache =
      std::min({rounded_up_quotient(bytes, group_bytes), count / fewest_trees_in_group, most_groups_for_cache});
  return std::max(for_cache, rounded_up_quotient(count, most_trees_in_group));
}

}  // namespace

Value Forest::evaluate(Value features, int64_t targets, ReduceKind combine) const {
  ir::Function& function = features.function();
  for (const Vote& vote : votes) {
    if (vote.target < 0 || vote.target >= targets)
      fail("a leaf votes for target {}, but there are {}", vote.target, targets);
  }
  const DecisionGraph graph(*this, features.element(), combine);
  const Value keys = graph.keys_of(features);
  std::vector<Ints> lists = roots_by_target(graph, targets);
  int64_t longest = 1;
  for (const Ints& list : lists) longest = std::max(longest, std::ssize(list));
  const int64_t bytes = storage_bytes(keys.element(), std::ssize(graph.vertices) * trees::pair_words / 2);
  const int64_t groups = group_count(longest, bytes / std::ssize(lists));
  const int64_t count = rounded_up_quotient(longest, groups);

  ir::DecisionTrees walk{combine};
  NodeTable table(graph, keys.element());
  Ints entries;
  double depths = 0;
  for (Ints& list : lists) {
    list.resize(groups * count);  // With the leaf that has no votes.
    for (const int64_t root : list) {
      const Vertex& vertex = graph.vertices[root];
      entries.insert(entries.end(), {table.add_tree(root), vertex.depth});
      walk.depth = std::max(walk.depth, vertex.depth);
      depths += vertex.mean_depth;
    }
  }
  walk.usual_depth = std::llround(depths / static_cast<double>(std::max<size_t>(roots.size(), 1)));

  const Scalar none = identity_of(combine, features.element());
  const double unit = combine == ReduceKind::sum ? vote_unit(votes, features.element()) : 1;
  const int64_t width = lists.size() > 1 ? 1 : targets;
  const Tensor starts = Tensor::from_ints(ElementType::i32, {std::ssize(lists) * groups, count, 2}, entries);
  const Value of_groups = function.make(walk, {keys, constant(function, table.tensor()), constant(function, starts),
                                               constant(function, vote_table(graph, width, none, unit))});
  const Value totals =
      regroup(reduce(combine, regroup(of_groups, {keys.dim(0), std::ssize(lists), groups, width}), {2}),
              {keys.dim(0), targets});
  if (combine == ReduceKind::sum) return unit == 1 ? totals : totals * unit;
  return select(is_same(totals, scalar(function, none)), scalar_like(totals, 0), totals);
}

}  // namespace onnxc::frontend::ops
