#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/forest.h"
#include "compiler/frontend/ops/ml.h"
#include "compiler/frontend/ops/reduction.h"
#include "compiler/support/hash.h"
#include "compiler/support/text.h"

namespace onnxc::frontend::ops {
namespace {

using Test = Forest::Test;

template <class T>
std::vector<T> sized(std::vector<T> list, size_t count, std::string_view name) {
  if (list.size() != count) fail("attribute {} must have {} values, not {}", quote(name), count, list.size());
  return list;
}

Ints ints(const Op& op, const std::string& name, size_t count) { return sized(op.required<Ints>(name), count, name); }

std::vector<double> numbers_in(const Tensor& tensor) {
  if (tensor.type() == ElementType::string) fail("an attribute holds strings where numbers are needed");
  return tensor.to_doubles();
}

/// A list of floats, which the older operators also take as a tensor under a longer name.
std::vector<double> reals(const Op& op, const std::string& name) {
  if (const auto* tensor = op.find<Tensor>(name + "_as_tensor")) return numbers_in(*tensor);
  const std::vector<float> list = op.floats(name);
  return {list.begin(), list.end()};
}

/// The nodes with what all the operators say of them in the same way.
Forest nodes_of(const Op& op, const std::vector<double>& thresholds) {
  constexpr std::string_view missing_name = "nodes_missing_value_tracks_true";
  const size_t count = thresholds.size();
  const Ints features = ints(op, "nodes_featureids", count);
  const Ints if_true = ints(op, "nodes_truenodeids", count);
  const Ints if_false = ints(op, "nodes_falsenodeids", count);
  const Ints missing = op.attribute(missing_name, Ints()).empty()
                           ? Ints(count)
                           : sized(op.required<Ints>(missing_name), count, missing_name);
  Forest forest;
  for (size_t k = 0; k < count; ++k)
    forest.nodes.push_back({Test::leaf, features[k], thresholds[k], {}, missing[k] != 0, if_true[k], if_false[k]});
  return forest;
}

Test test_named(const std::string& name) {
  constexpr std::array<std::string_view, 6> names = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                                     "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  if (name == "LEAF") return Test::leaf;
  const auto* const found = std::ranges::find(names, name);
  if (found == names.end()) unimplemented("the node mode {} is not supported", quote(name));
  return static_cast<Test>(found - names.begin());
}

/// For the older operators, whose nodes go by a tree's number and one within it. Their votes' attributes have `prefix`.
Forest numbered_forest(const Op& op, const std::string& prefix) {
  Forest forest = nodes_of(op, reals(op, "nodes_values"));
  const size_t count = forest.nodes.size();
  const Ints trees = ints(op, "nodes_treeids", count);
  const Ints numbers = ints(op, "nodes_nodeids", count);
  const auto modes = sized(op.required<std::vector<std::string>>("nodes_modes"), count, "nodes_modes");
  using Name = std::pair<int64_t, int64_t>;
  const auto hash = [](const Name& name) { return hash_combine(name.first, name.second); };
  std::unordered_map<Name, int64_t, decltype(hash)> positions(count, hash);
  for (size_t k = 0; k < count; ++k) positions.emplace(std::pair(trees[k], numbers[k]), k);
  const auto position = [&](int64_t tree, int64_t number) {
    const auto found = positions.find({tree, number});
    if (found == positions.end()) fail("tree {} has no node {}", tree, number);
    return found->second;
  };
  std::vector<bool> is_child(count);
  for (size_t k = 0; k < count; ++k) {
    Forest::TreeNode& node = forest.nodes[k];
    node.test = test_named(modes[k]);
    if (node.test == Test::leaf) node = {};
    if (node.test == Test::leaf) continue;
    for (int64_t* child : {&node.if_true, &node.if_false}) {
      *child = position(trees[k], *child);
      is_child[*child] = true;
    }
  }
  for (size_t k = 0; k < count; ++k) {
    if (!is_child[k]) forest.roots.push_back(static_cast<int64_t>(k));
  }
  const std::vector<double> weights = reals(op, prefix + "_weights");
  const Ints vote_trees = ints(op, prefix + "_treeids", weights.size());
  const Ints leaves = ints(op, prefix + "_nodeids", weights.size());
  const Ints targets = ints(op, prefix + "_ids", weights.size());
  for (size_t k = 0; k < weights.size(); ++k)
    forest.votes.push_back({position(vote_trees[k], leaves[k]), targets[k], weights[k]});
  return forest;
}

/// For TreeEnsemble, whose leaves have lists of their own. They go after the other nodes.
Forest indexed_forest(const Op& op) {
  Forest forest = nodes_of(op, numbers_in(op.required<Tensor>("nodes_splits")));
  const size_t count = forest.nodes.size();
  const std::vector<double> modes = sized(numbers_in(op.required<Tensor>("nodes_modes")), count, "nodes_modes");
  const Ints true_leaves = ints(op, "nodes_trueleafs", count);
  const Ints false_leaves = ints(op, "nodes_falseleafs", count);
  const auto* sets = op.find<Tensor>("membership_values");
  const std::vector<double> members = sets ? numbers_in(*sets) : std::vector<double>();
  size_t next_member = 0;
  for (size_t k = 0; k < count; ++k) {
    Forest::TreeNode& node = forest.nodes[k];
    if (!(modes[k] >= 0 && modes[k] < static_cast<double>(Test::leaf)))
      unimplemented("the node mode {} is not supported", modes[k]);
    node.test = static_cast<Test>(modes[k]);
    if (true_leaves[k] != 0) node.if_true = (Dim(node.if_true) + std::ssize(modes)).value();
    if (false_leaves[k] != 0) node.if_false = (Dim(node.if_false) + std::ssize(modes)).value();
    if (node.test != Test::member) continue;
    for (; next_member < members.size() && !std::isnan(members[next_member]); ++next_member)
      node.members.push_back(members[next_member]);
    ++next_member;
  }
  const std::vector<double> weights = numbers_in(op.required<Tensor>("leaf_weights"));
  const Ints targets = ints(op, "leaf_targetids", weights.size());
  for (size_t k = 0; k < weights.size(); ++k)
    forest.votes.push_back({static_cast<int64_t>(count + k), targets[k], weights[k]});
  forest.nodes.resize(count + weights.size());
  forest.roots = op.required<Ints>("tree_roots");
  return forest;
}

Value scores_of(Op& op, const Forest& forest, int64_t targets, std::string_view aggregate) {
  const Value x =
      feature_rows(op.input(0), op.input(0).element() == ElementType::f64 ? ElementType::f64 : ElementType::f32);
  const ReduceKind combine = aggregate == "MIN"   ? ReduceKind::min
                             : aggregate == "MAX" ? ReduceKind::max
                                                  : ReduceKind::sum;
  Value scores = forest.evaluate(x, targets, combine);
  if (aggregate == "AVERAGE") scores = scores / static_cast<double>(forest.roots.size());
  Values base;
  for (const double value : reals(op, "base_values")) base.push_back(flattened(scalar_like(x, value)));
  return base.empty() ? scores : scores + along_axis(concat(base, 0), scores, 1);
}

Value regressor(Op& op) {
  const std::string_view aggregate = op.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"});
  const Value scores = scores_of(op, numbered_forest(op, "target"), op.required<int64_t>("n_targets"), aggregate);
  return cast(post_transform(post_transform_of(op), scores), ElementType::f32);
}

/// With two classes, the trees may give only the score of the second: a probability if no weight is negative and
/// nothing transforms it, else a margin. That is what the converters count on. They list it as a vote for the first
/// class; votes that are all for the second leave the first a score of 0.
Values two_classes(Op& op, Forest forest, Value labels) {
  const bool for_second = !forest.votes.empty() && forest.votes.front().target == 1;
  if (for_second && !reals(op, "base_values").empty())
    unimplemented("base values are not supported where all votes are for the second of two classes");
  for (Forest::Vote& vote : forest.votes) vote.target = 0;
  const Value score = cast(scores_of(op, forest, 1, "SUM"), ElementType::f32);
  const bool probability = post_transform_of(op) == "NONE" &&
                           std::ranges::all_of(forest.votes, [](const Forest::Vote& vote) { return vote.weight >= 0; });
  const Value label = gather(labels, cast(is_above(flattened(score), probability ? 0.5 : 0), ElementType::i64), 0);
  if (for_second) return {label, post_transform(post_transform_of(op), pad(score, Shape{0, 1}, Shape{0, 0}, Scalar()))};
  const std::string_view transform = op.choice("post_transform", {"NONE", "LOGISTIC"});
  return {label, post_transform(transform, concat({probability ? 1 - score : -score, score}, 1))};
}

Values classifier(Op& op) {
  const Value labels = class_labels(op);
  const Forest forest = numbered_forest(op, "class");
  const bool one_score =
      std::ranges::adjacent_find(forest.votes, std::not_equal_to(), &Forest::Vote::target) == forest.votes.end();
  if (labels.dim(0) == 2 && one_score) return two_classes(op, forest, labels);
  const Value scores = scores_of(op, forest, labels.dim(0).value(), "SUM");
  const Value label = gather(labels, flattened(arg_extreme(ReduceKind::max, scores, 1)), 0);
  return {label, cast(post_transform(post_transform_of(op), scores), ElementType::f32)};
}

Value ensemble(Op& op) {
  const auto named = [&](std::string_view name, int64_t fallback, const std::vector<std::string_view>& names) {
    const int64_t number = op.attribute(name, fallback);
    if (number < 0 || number >= std::ssize(names))
      unimplemented("attribute {} is {}, which is not supported", quote(name), number);
    return names[number];
  };
  const Value scores = scores_of(op, indexed_forest(op), op.required<int64_t>("n_targets"),
                                 named("aggregate_function", 1, {"AVERAGE", "SUM", "MIN", "MAX"}));
  return cast(
      post_transform(named("post_transform", 0, {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"}), scores),
      op.input(0).element());
}

}  // namespace

void add_trees(Table& table) {
  table.add("TreeEnsembleRegressor", since(1, ml_domain), regressor);
  table.add("TreeEnsembleClassifier", since(1, ml_domain), classifier)
      .except("with one score for two classes, a post_transform other than LOGISTIC");
  table.add("TreeEnsemble", since(5, ml_domain), ensemble);
}

}  // namespace onnxc::frontend::ops
