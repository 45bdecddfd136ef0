#include "compiler/frontend/ops/decision_graph.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <span>
#include <tuple>
#include <unordered_map>

#include "compiler/frontend/dependency_order.h"
#include "compiler/interpreter/scalar_math.h"
#include "compiler/support/hash.h"

// A feature becomes an unsigned key with the same order. Each kind of test then cuts the keys into ranges that pass
// and fail in turn, and becomes a binary search among the cuts: one step for a comparison, two for an equality, and a
// few for a set. A NaN has the least or the greatest key, in two copies of the features if the trees need both, so
// missing values cost no step.
//
// LightGBM's converter writes a set of categories as a chain of equalities, each with a copy of the same subtree.
// Vertices are made from the leaves up and equal ones merge, which shows such a chain to be one set again.

namespace onnxc::frontend::ops {
namespace {

using Test = Forest::Test;
using TreeNode = Forest::TreeNode;
using Vertex = DecisionGraph::Vertex;

constexpr int64_t largest_feature = int64_t{1} << 28;
/// Each link of a chain has its own copy of the set. LightGBM's have up to 32 categories by default.
constexpr size_t largest_joined_set = 128;
/// Subtrees that are shared can be reached in more ways than a double can count.
constexpr double most_counted_leaves = 1e15;

uint64_t sign_bit(ElementType type) { return uint64_t{1} << (bit_width(type) - 1); }

uint64_t key_of(ElementType type, double number) {
  const uint64_t bits = Scalar::from_double(type, number).bits();
  const uint64_t middle = sign_bit(type);
  return bits < middle ? middle + bits : middle - (bits - middle);
}

/// Children before their parents.
std::vector<size_t> bottom_up(const std::vector<TreeNode>& nodes) {
  std::vector<std::vector<size_t>> children(nodes.size());
  for (size_t k = 0; k < nodes.size(); ++k) {
    if (nodes[k].test == Test::leaf) continue;
    for (const int64_t child : {nodes[k].if_true, nodes[k].if_false}) {
      if (child < 0 || child >= std::ssize(nodes)) fail("a branch leads to a node that does not exist");
      children[k].push_back(child);
    }
  }
  DependencyOrder order = dependency_order(children);
  if (!order.cycle.empty()) fail("the branches of a tree form a cycle");
  return std::move(order.order);
}

/// If most are tested, all up to the last, which are then read in whole vectors.
Ints tested_features(const std::vector<TreeNode>& nodes) {
  Ints features;
  for (const TreeNode& node : nodes) {
    if (node.test == Test::leaf) continue;
    if (node.feature < 0 || node.feature > largest_feature)
      fail("a branch tests feature {}, which is out of range", node.feature);
    features.push_back(node.feature);
  }
  std::ranges::sort(features);
  features.erase(std::unique(features.begin(), features.end()), features.end());
  const bool most = !features.empty() && features.back() < 2 * std::ssize(features);
  return most ? axis_range(0, features.back() + 1) : features;
}

/// A test on keys. Each cut is the last key of a range, and the outcome changes after it.
struct Decision {
  int64_t feature = 0;
  std::vector<uint64_t> cuts;
  bool first_passes = false;
  bool nan_passes = false;
  /// Vertices.
  int64_t if_true = 0;
  int64_t if_false = 0;
};

struct WordsHash {
  size_t operator()(std::span<const uint64_t> words) const {
    uint64_t hash = 0;
    for (const uint64_t word : words) hash = hash_combine(hash, word);
    return hash;
  }
};

class GraphMaker {
 public:
  GraphMaker(DecisionGraph& graph, const Forest& forest, ElementType type, ReduceKind combine)
      : graph_(graph), nodes_(forest.nodes), type_(type), combine_(combine), vertex_of_(nodes_.size()) {
    add_leaf({});
    add_leaves(forest.votes);
    for (const size_t node : bottom_up(nodes_)) {
      if (nodes_[node].test != Test::leaf) vertex_of_[node] = add_search(decision_at(node));
    }
  }

  [[nodiscard]] int64_t vertex_of(int64_t node) const { return vertex_of_[node]; }

 private:
  void add_leaves(std::vector<Forest::Vote> votes) {
    // The bits of the weights settle the order of a leaf's votes for one target, and so the rounding of their sum.
    std::ranges::sort(votes, {}, [](const Forest::Vote& vote) {
      return std::tuple(vote.leaf, vote.target, std::bit_cast<uint64_t>(vote.weight));
    });
    for (size_t next = 0; next < votes.size();) {
      const int64_t leaf = votes[next].leaf;
      DecisionGraph::Ballot ballot;
      for (; next < votes.size() && votes[next].leaf == leaf; ++next) {
        if (ballot.empty() || ballot.back().first != votes[next].target)
          ballot.emplace_back(votes[next].target, identity_of(combine_, type_));
        const std::array pair{ballot.back().second, Scalar::from_double(type_, votes[next].weight)};
        ballot.back().second = interpreter::apply_op(combiner_of(combine_), pair);
      }
      if (nodes_[leaf].test == Test::leaf) vertex_of_[leaf] = add_leaf(std::move(ballot));
    }
  }

  int64_t add_leaf(DecisionGraph::Ballot ballot) {
    std::vector<uint64_t> words;
    for (const auto& [target, weight] : ballot)
      words.insert(words.end(), {static_cast<uint64_t>(target), weight.bits()});
    const auto [known, added] = leaves_.try_emplace(std::move(words), std::ssize(graph_.vertices));
    if (!added) return known->second;
    Vertex leaf{.ballot = std::ssize(graph_.ballots)};
    if (!ballot.empty()) leaf.target = ballot.size() == 1 ? ballot.front().first : DecisionGraph::several_targets;
    graph_.vertices.push_back(leaf);
    graph_.ballots.push_back(std::move(ballot));
    return known->second;
  }

  int64_t add_branch(int64_t column, uint64_t threshold, int64_t low, int64_t high) {
    if (low == high) return low;
    const std::array words{static_cast<uint64_t>(column), threshold, static_cast<uint64_t>(low),
                           static_cast<uint64_t>(high)};
    const auto [known, added] = branches_.try_emplace(words, std::ssize(graph_.vertices));
    if (!added) return known->second;
    const Vertex &a = graph_.vertices[low], &b = graph_.vertices[high];
    Vertex branch{column, threshold, low, high};
    branch.target = a.target == DecisionGraph::no_target                           ? b.target
                    : b.target == DecisionGraph::no_target || b.target == a.target ? a.target
                                                                                   : DecisionGraph::several_targets;
    branch.depth = 1 + std::max(a.depth, b.depth);
    branch.mean_depth = 1 + (a.mean_depth * a.leaves + b.mean_depth * b.leaves) / (a.leaves + b.leaves);
    branch.leaves = std::min(a.leaves + b.leaves, most_counted_leaves);
    graph_.vertices.push_back(branch);
    return known->second;
  }

  Decision decision_at(size_t place) {
    const TreeNode& node = nodes_[place];
    const Test test = node.test;
    Decision decision{.feature = node.feature,
                      .nan_passes = node.true_if_missing || test == Test::unequal,
                      .if_true = vertex_of_[node.if_true],
                      .if_false = vertex_of_[node.if_false]};
    if (test == Test::equal || test == Test::unequal || test == Test::member) return set_at(place, decision);
    if (std::isnan(node.threshold)) return decision;
    decision.cuts = {key_of(type_, node.threshold) - (test == Test::below || test == Test::at_least ? 1 : 0)};
    decision.first_passes = test == Test::at_most || test == Test::below;
    return decision;
  }

  /// Takes in the set that a failed test goes on to, if that leads to the same subtree.
  Decision set_at(size_t place, Decision decision) {
    const TreeNode& node = nodes_[place];
    std::vector<uint64_t> members;
    for (const double member : node.test == Test::member ? node.members : std::vector{node.threshold}) {
      if (!std::isnan(member)) members.push_back(key_of(type_, member));
    }
    decision.first_passes = node.test == Test::unequal;
    const auto found = decision.first_passes ? sets_.end() : sets_.find(node.if_false);
    if (found != sets_.end() && found->second.feature == node.feature && found->second.if_true == decision.if_true) {
      const Decision& next = found->second;
      for (size_t k = 1; k < next.cuts.size(); k += 2) members.push_back(next.cuts[k]);
      decision.nan_passes = decision.nan_passes || next.nan_passes;
      decision.if_false = next.if_false;
    }
    std::ranges::sort(members);
    members.erase(std::unique(members.begin(), members.end()), members.end());
    for (const uint64_t key : members) decision.cuts.insert(decision.cuts.end(), {key - 1, key});
    if (!decision.first_passes && members.size() < largest_joined_set) sets_.emplace(place, decision);
    return decision;
  }

  int64_t column_for(int64_t feature, uint64_t nan_key) {
    if (std::ranges::count(graph_.nan_keys, nan_key) == 0) graph_.nan_keys.push_back(nan_key);
    const int64_t copy = graph_.nan_keys.front() == nan_key ? 0 : 1;
    return copy * std::ssize(graph_.features) +
           (std::ranges::lower_bound(graph_.features, feature) - graph_.features.begin());
  }

  int64_t add_search(Decision decision) {
    if (decision.nan_passes != decision.first_passes && decision.cuts.size() % 2 == 0) {
      // Neither end has the outcome of a NaN, so it gets a range of its own.
      decision.cuts.insert(decision.cuts.begin(), 0);
      decision.first_passes = decision.nan_passes;
    }
    const uint64_t nan_key = decision.nan_passes == decision.first_passes ? 0 : 2 * sign_bit(type_) - 1;
    return add_search(decision, column_for(decision.feature, nan_key), 0, decision.cuts.size());
  }

  /// Among the ranges from `first` to `last`.
  int64_t add_search(const Decision& decision, int64_t column, size_t first, size_t last) {
    if (first == last) return (first % 2 == 0) == decision.first_passes ? decision.if_true : decision.if_false;
    const size_t middle = (first + last) / 2;
    const int64_t low = add_search(decision, column, first, middle);
    return add_branch(column, decision.cuts[middle], low, add_search(decision, column, middle + 1, last));
  }

  DecisionGraph& graph_;
  const std::vector<TreeNode>& nodes_;
  ElementType type_;
  ReduceKind combine_;
  Ints vertex_of_;
  std::unordered_map<std::vector<uint64_t>, int64_t, WordsHash> leaves_;
  std::unordered_map<std::array<uint64_t, 4>, int64_t, WordsHash> branches_;
  /// By node.
  std::unordered_map<size_t, Decision> sets_;
};

}  // namespace

DecisionGraph::DecisionGraph(const Forest& forest, ElementType type, ReduceKind combine)
    : features(tested_features(forest.nodes)) {
  const GraphMaker maker(*this, forest, type, combine);
  for (const int64_t root : forest.roots) {
    if (root < 0 || root >= std::ssize(forest.nodes)) fail("a tree starts at a node that does not exist");
    roots.push_back(maker.vertex_of(root));
  }
}

Value DecisionGraph::keys_of(Value rows) const {
  ir::Function& function = rows.function();
  const ElementType type = rows.element() == ElementType::f64 ? ElementType::u64 : ElementType::u32;
  if (features.empty()) return zeros(function, type, {rows.dim(0), 0});
  require_at_most(function, features.back() + 1, rows.dim(1), "the trees test more features than there are");
  const int64_t count = std::ssize(features);
  Formula formula(function, {rows.dim(0), std::ssize(nan_keys), count});
  const Expr feature = features.back() + 1 == count ? Expr(formula.index(2))
                                                    : formula.read(int_list(function, features), {formula.index(2)});
  const Expr bits = Expr::apply(ScalarOp::bitcast, {formula.read_at(rows, {formula.index(0), feature})}, type);
  const auto word = [&](uint64_t value) { return Expr::constant(Scalar::from_bits(type, value)); };
  const Expr middle = word(sign_bit(type));
  const Expr size = Expr::apply(ScalarOp::bit_and, {bits, word(sign_bit(type) - 1)});
  const Expr infinite = word(Scalar::from_double(rows.element(), std::numeric_limits<double>::infinity()).bits());
  const Expr of_nan = select(less(formula.index(1), Dim(1)), word(nan_keys.front()), word(nan_keys.back()));
  const Expr key = select(less(infinite, size), of_nan, select(less(bits, middle), middle + size, middle - size));
  return regroup(formula.finish(key), {rows.dim(0), std::ssize(nan_keys) * count});
}

}  // namespace onnxc::frontend::ops
