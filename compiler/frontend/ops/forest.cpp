#include "compiler/frontend/ops/forest.h"

#include <algorithm>
#include <cmath>

#include "compiler/frontend/dependency_order.h"
#include "compiler/frontend/ops/region.h"
#include "compiler/interpreter/scalar_math.h"

namespace onnxc::frontend::ops {
namespace {

using Test = Forest::Test;
using TreeNode = Forest::TreeNode;

/// The votes and the members of sets are dense tables with a row for each node.
constexpr int64_t largest_table = int64_t{1} << 28;

/// The most tests on any way to a leaf.
int64_t depth_of(const std::vector<TreeNode>& nodes) {
  std::vector<std::vector<size_t>> children(nodes.size());
  for (size_t k = 0; k < nodes.size(); ++k) {
    if (nodes[k].test == Test::leaf) continue;
    for (const int64_t child : {nodes[k].if_true, nodes[k].if_false}) {
      if (child < 0 || child >= std::ssize(nodes)) fail("a branch leads to a node that does not exist");
      children[k].push_back(child);
    }
  }
  const DependencyOrder order = dependency_order(children);
  if (!order.cycle.empty()) fail("the branches of a tree form a cycle");
  Ints depths(nodes.size() + 1);
  for (const size_t node : order.order) {
    for (const size_t child : children[node]) depths[node] = std::max(depths[node], depths[child] + 1);
  }
  return std::ranges::max(depths);
}

Tensor table_of(const std::vector<TreeNode>& nodes, int64_t width, Scalar fill) {
  if (element_count(Ints{std::ssize(nodes), width}) > largest_table)
    fail("the trees exceed the limit of {} table entries", largest_table);
  Tensor table = Tensor::uninitialized(fill.type(), {std::ssize(nodes), width});
  for (int64_t k = 0; k < table.size(); ++k) table.set(k, fill);
  return table;
}

/// The formula that takes every row one step down every tree. A leaf leads to itself. All that the tables hold has been
/// checked, so no index is checked again.
class Descent {
 public:
  Descent(const std::vector<TreeNode>& nodes, Value features, Value places)
      : nodes_(nodes),
        function_(places.function()),
        formula_(function_, places.shape()),
        place_(cast(formula_.read(places, formula_.index()), ElementType::i64)) {
    const Dim& width = features.dim(1);
    const Expr feature =
        cast(field(ElementType::i32, [](const TreeNode& node) { return node.feature; }), ElementType::i64);
    x_ = formula_.read_flat(features, Expr(formula_.index(0) * width) + feature);
  }

  Value next() {
    Expr passes = apply(ScalarOp::is_nan, x_) &&
                  field(ElementType::boolean, [](const TreeNode& node) { return node.true_if_missing; });
    for (const Test test :
         {Test::at_most, Test::below, Test::at_least, Test::above, Test::equal, Test::unequal, Test::member}) {
      const auto uses = [test](const TreeNode& node) { return node.test == test; };
      if (std::ranges::any_of(nodes_, uses)) passes = passes || (field(ElementType::boolean, uses) && outcome(test));
    }
    Tensor children = table_of(nodes_, 2, Scalar::from_int(ElementType::i32, 0));
    for (int64_t k = 0; k < children.size(); ++k) {
      const TreeNode& node = nodes_[k / 2];
      const int64_t child = node.test == Test::leaf ? k / 2 : k % 2 == 1 ? node.if_true : node.if_false;
      children.set(k, Scalar::from_int(ElementType::i32, child));
    }
    return formula_.finish(formula_.read_at(constant(function_, children), {place_, cast(passes, ElementType::i64)}));
  }

 private:
  /// What leaves have in a field does not matter, so it is that of some branch. One that never differs is a constant.
  Expr field(ElementType type, const std::function<double(const TreeNode&)>& read) {
    const auto branch = std::ranges::find_if(nodes_, [](const TreeNode& node) { return node.test != Test::leaf; });
    const double usual = read(*branch);
    Tensor column = Tensor::uninitialized(type, {std::ssize(nodes_)});
    bool differs = false;
    for (int64_t k = 0; k < column.size(); ++k) {
      const double value = nodes_[k].test == Test::leaf ? usual : read(nodes_[k]);
      differs = differs || value != usual;
      column.set(k, Scalar::from_double(type, value));
    }
    return differs ? formula_.read_flat(constant(function_, column), place_) : Expr::constant(type, usual);
  }

  Expr is_member() {
    int64_t width = 1;
    for (const TreeNode& node : nodes_) width = std::max(width, std::ssize(node.members));
    Tensor sets = table_of(nodes_, width, Scalar::from_double(x_.type(), std::nan("")));
    for (int64_t k = 0; k < std::ssize(nodes_); ++k) {
      int64_t place = k * width;
      for (const double member : nodes_[k].members) sets.set(place++, Scalar::from_double(x_.type(), member));
    }
    const Value table = constant(function_, sets);
    const Expr found = Expr::reduce(ReduceKind::max, width, [&](const Dim& k) {
      return cast(equal(x_, formula_.read_at(table, {place_, k})), ElementType::u8);
    });
    return cast(found, ElementType::boolean);
  }

  Expr outcome(Test test) {
    if (test == Test::member) return is_member();
    const Expr threshold = field(x_.type(), [](const TreeNode& node) { return node.threshold; });
    if (test == Test::at_most) return less_equal(x_, threshold);
    if (test == Test::below) return less(x_, threshold);
    if (test == Test::at_least) return less_equal(threshold, x_);
    if (test == Test::above) return less(threshold, x_);
    return test == Test::equal ? equal(x_, threshold) : !equal(x_, threshold);
  }

  const std::vector<TreeNode>& nodes_;
  ir::Function& function_;
  Formula formula_;
  Expr place_;
  Expr x_;
};

/// [batch, trees]: the leaf that each row reaches in each tree.
Value leaves_reached(const Forest& forest, Value features) {
  ir::Function& function = features.function();
  int64_t last_feature = -1;
  for (const TreeNode& node : forest.nodes) {
    if (node.test == Test::leaf) continue;
    if (node.feature < 0 || node.feature > largest_table)
      fail("a branch tests feature {}, which is out of range", node.feature);
    last_feature = std::max(last_feature, node.feature);
  }
  require_at_most(function, last_feature + 1, features.dim(1), "the trees test more features than there are");
  for (const int64_t root : forest.roots) {
    if (root < 0 || root >= std::ssize(forest.nodes)) fail("a tree starts at a node that does not exist");
  }
  const Value start = broadcast_to(cast(int_list(function, forest.roots), ElementType::i32),
                                   {features.dim(0), std::ssize(forest.roots)});
  const int64_t depth = depth_of(forest.nodes);
  if (depth == 0) return start;
  return make_loop(int_scalar(function, depth), {}, {start},
                   [&](const LoopBody& loop) {
                     return LoopStep{{Descent(forest.nodes, loop.capture(features), loop.carried.front()).next()}};
                   })
      .front();
}

}  // namespace

Value Forest::evaluate(Value features, int64_t targets, ReduceKind combine) const {
  ir::Function& function = features.function();
  const Scalar none = identity_of(combine, features.element());
  Tensor table = table_of(nodes, targets, none);
  for (const Vote& vote : votes) {
    if (vote.target < 0 || vote.target >= targets)
      fail("a leaf votes for target {}, but there are {}", vote.target, targets);
    const int64_t place = vote.leaf * targets + vote.target;
    const std::vector<Scalar> pair = {table.at(place), Scalar::from_double(none.type(), vote.weight)};
    table.set(place, interpreter::apply_op(combiner_of(combine), pair));
  }
  const Value leaves = leaves_reached(*this, features);
  const Value leaf_votes = constant(function, table);
  Formula formula(function, {features.dim(0), targets});
  const Value totals = formula.finish(Expr::reduce(combine, std::ssize(roots), [&](const Dim& tree) {
    const Expr leaf = cast(formula.read(leaves, {formula.index(0), tree}), ElementType::i64);
    return formula.read_at(leaf_votes, {leaf, formula.index(1)});
  }));
  return select(is_same(totals, scalar(function, none)), scalar_like(totals, 0), totals);
}

}  // namespace onnxc::frontend::ops
