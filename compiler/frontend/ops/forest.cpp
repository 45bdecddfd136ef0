#include "compiler/frontend/ops/forest.h"

#include <algorithm>
#include <cmath>

#include "compiler/frontend/dependency_order.h"
#include "compiler/frontend/ops/indexing.h"
#include "compiler/frontend/ops/reduction.h"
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

/// Takes every row one step down every tree. Leaves stay where they are.
class Descent {
 public:
  Descent(const std::vector<TreeNode>& nodes, Value features, Value places) : nodes_(nodes), places_(places) {
    x_ = gather_elements(features, field(ElementType::i64, [](const TreeNode& node) { return node.feature; }), 1);
  }

  [[nodiscard]] Value next() const {
    Value passes = both(unary(ScalarOp::is_nan, x_),
                        field(ElementType::boolean, [](const TreeNode& node) { return node.true_if_missing; }));
    for (const Test test :
         {Test::at_most, Test::below, Test::at_least, Test::above, Test::equal, Test::unequal, Test::member}) {
      const auto uses = [test](const TreeNode& node) { return node.test == test; };
      if (std::ranges::any_of(nodes_, uses))
        passes = either(passes, both(field(ElementType::boolean, uses), outcome(test)));
    }
    const Value child = select(passes, field(ElementType::i64, [](const TreeNode& node) { return node.if_true; }),
                               field(ElementType::i64, [](const TreeNode& node) { return node.if_false; }));
    return select(field(ElementType::boolean, [](const TreeNode& node) { return node.test == Test::leaf; }), places_,
                  child);
  }

 private:
  [[nodiscard]] Value field(ElementType type, const std::function<double(const TreeNode&)>& read) const {
    Tensor column = Tensor::uninitialized(type, {std::ssize(nodes_)});
    for (int64_t k = 0; k < column.size(); ++k) column.set(k, Scalar::from_double(type, read(nodes_[k])));
    return gather(constant(places_.function(), column), places_, 0);
  }

  [[nodiscard]] Value is_member() const {
    int64_t width = 1;
    for (const TreeNode& node : nodes_) width = std::max(width, std::ssize(node.members));
    Tensor sets = table_of(nodes_, width, Scalar::from_double(x_.element(), std::nan("")));
    for (int64_t k = 0; k < std::ssize(nodes_); ++k) {
      int64_t place = k * width;
      for (const double member : nodes_[k].members) sets.set(place++, Scalar::from_double(x_.element(), member));
    }
    return squeeze(any_along(is_same(unsqueeze(x_, 2), gather(constant(x_.function(), sets), places_, 0)), {2}), 2);
  }

  [[nodiscard]] Value outcome(Test test) const {
    if (test == Test::member) return is_member();
    const Value threshold = field(x_.element(), [](const TreeNode& node) { return node.threshold; });
    if (test == Test::at_most) return is_at_most(x_, threshold);
    if (test == Test::below) return is_below(x_, threshold);
    if (test == Test::at_least) return is_at_most(threshold, x_);
    if (test == Test::above) return is_below(threshold, x_);
    return test == Test::equal ? is_same(x_, threshold) : unary(ScalarOp::bit_not, is_same(x_, threshold));
  }

  const std::vector<TreeNode>& nodes_;
  Value places_;
  Value x_;
};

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
  const Value start = broadcast_to(int_list(function, roots), {features.dim(0), std::ssize(roots)});
  const Value leaves = make_loop(int_scalar(function, depth_of(nodes)), {}, {start}, [&](const LoopBody& loop) {
                         return LoopStep{{Descent(nodes, loop.capture(features), loop.carried.front()).next()}};
                       }).front();
  const Value totals = squeeze(reduce(combine, gather(constant(function, table), leaves, 0), {1}), 1);
  return select(is_same(totals, scalar(function, none)), scalar_like(totals, 0), totals);
}

}  // namespace onnxc::frontend::ops
