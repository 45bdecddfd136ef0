// A step down a tree is a chain of dependent loads, and a branch on its outcome could not be predicted. So several
// walks take their steps in turn, in scalar registers and without branches; gathers are no faster on any CPU. They are
// those of several rows through one tree, and for the rows left over, of one row through several trees.
//
// A task takes a block of rows through one group of trees. Either way a row's votes are combined in the trees' order,
// so its result does not depend on the rows around it.

#include "backends/cpu/kernels/decision_trees.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "backends/cpu/kernels/generators.h"
#include "backends/kernel/elements.h"
#include "compiler/ir/decision_trees.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;
namespace trees = ir::trees;

/// Enough to hide the latency of a step, and all that the registers of x86-64 hold.
constexpr int64_t walks_at_once = 8;
/// The keys of a block of rows share the first-level cache with a tree.
constexpr int64_t block_bytes = 16 << 10;
/// Fewer rows would not repay fetching the tree, and more gain nothing.
constexpr int64_t fewest_rows_in_block = 32;
constexpr int64_t most_rows_in_block = 256;
/// The deepest of several walks goes beyond the usual depth. Only later is it worth looking whether all have ended.
constexpr int64_t steps_beyond_usual = 2;
constexpr int64_t cycles_per_step = 2;

struct Walk {
  Value root;
  /// Among those that are walked at once.
  int64_t row = 0;
};

class TreeWalker {
 public:
  TreeWalker(Frame& frame, const CpuTarget& target)
      : frame_(frame),
        builder_(frame.builder()),
        op_(*frame.node().as<ir::DecisionTrees>()),
        element_(frame.node().result().element()),
        real_(storage_base(element_)),
        word_(storage_base(frame.node().operand(trees::keys).element())),
        lanes_(target.lanes * bytes_of(Base::f32) / bytes_of(real_)),
        columns_(frame.node().operand(trees::keys).dim(1).value()),
        count_(frame.node().operand(trees::roots).dim(1).value()),
        width_(frame.node().result().dim(2).value()) {}

  void generate() {
    const Dim& rows = frame_.node().result().dim(0);
    const Dim& groups = frame_.node().result().dim(1);
    const int64_t most_rows =
        std::clamp(block_bytes / ((columns_ + width_) * bytes_of(word_)), fewest_rows_in_block, most_rows_in_block);
    const Dim for_threads = max(ceil_div(rows * groups, wanted_tasks() * walks_at_once), 1);
    const Dim block = min(for_threads, most_rows / walks_at_once) * walks_at_once;
    const Dim blocks = ceil_div(rows, block);
    frame_.launch().tasks = groups * blocks;
    frame_.launch().cycles = rows * groups * (count_ * (cycles_per_step * (op_.usual_depth + 2) + width_ / lanes_));
    // In the result, the totals of other threads would be on the same cache lines.
    const Value totals = frame_.scratch(most_rows * width_, real_);
    frame_.for_each_task([&](const Value& task) {
      const Value group = quotient(task, frame_.size(blocks));
      const Value first = remainder(task, frame_.size(blocks)) * frame_.size(block);
      const Value count = lesser(frame_.size(rows) - first, frame_.size(block));
      builder_.loop(count * width_, [&](const Value& at) {
        builder_.store(offset(totals, at, real_), element_constant(builder_, identity_of(op_.combine, element_)));
      });
      walk_block(offset(frame_.operand(trees::roots), group * (2 * count_), Base::i32),
                 offset(frame_.operand(trees::keys), first * columns_, word_), totals, count);
      builder_.loop(count, [&](const Value& row) {
        const Value result = offset(frame_.result(), ((first + row) * frame_.size(groups) + group) * width_, real_);
        for_each_piece([&](const Value& at, Type type) {
          builder_.store(offset(result, at, real_), builder_.load(type, offset(totals, row * width_ + at, real_)));
        });
      });
    });
  }

 private:
  void walk_block(const Value& group, const Value& keys, const Value& totals, const Value& rows) {
    const auto of_tree = [&](const Value& tree, int64_t field) {
      return convert(builder_.load({Base::i32}, offset(group, tree * 2 + field, Base::i32)), Base::i64);
    };
    const auto walk_from = [&](const Value& row, const std::vector<Walk>& walks, const Value& depth) {
      walk(walks, depth, offset(keys, row * columns_, word_), offset(totals, row * width_, real_));
    };
    const Value together = rows - remainder(rows, walks_at_once);
    builder_.when(0 < together, [&] {
      builder_.loop(count_, [&](const Value& tree) {
        const Value root = of_tree(tree, 0);
        const Value depth = of_tree(tree, 1);
        std::vector<Walk> walks;
        for (int64_t k = 0; k < walks_at_once; ++k) walks.push_back({root, k});
        builder_.loop(0, together, walks_at_once, [&](const Value& row) { walk_from(row, walks, depth); });
      });
    });
    builder_.loop(together, rows, 1, [&](const Value& row) {
      const auto walk_trees = [&](const Value& first, int64_t count) {
        std::vector<Walk> walks;
        Value depth = 0;
        for (int64_t k = 0; k < count; ++k) {
          walks.push_back({of_tree(first + k, 0)});
          depth = greater(depth, of_tree(first + k, 1));
        }
        walk_from(row, walks, depth);
      };
      const int64_t rest = count_ % walks_at_once;
      builder_.loop(0, count_ - rest, walks_at_once, [&](const Value& first) { walk_trees(first, walks_at_once); });
      if (rest > 0) walk_trees(count_ - rest, rest);
    });
  }

  Value field_of(const Value& node, int64_t field) {
    return builder_.load({word_}, offset(offset(frame_.operand(trees::nodes), node, word_), int64_t{field}, word_));
  }
  Value number_in(const Value& node, int64_t field) { return convert_unsigned(field_of(node, field), Base::i64); }

  void walk(const std::vector<Walk>& walks, const Value& depth, const Value& keys, const Value& totals) {
    std::vector<Variable> nodes;
    for (const Walk& walk : walks) nodes.emplace_back(builder_, Type{Base::i64}, walk.root);
    // Gives 0 if all are at leaves.
    const auto step = [&] {
      Value changes = builder_.as(0, {Base::i64});
      for (size_t k = 0; k < walks.size(); ++k) {
        const Value node = nodes[k].get();
        const Value column = offset(keys, number_in(node, trees::column), word_);
        const Value key = builder_.load({word_}, offset(column, walks[k].row * columns_, word_));
        const Value second = binary(Op::less_unsigned, field_of(node, trees::threshold), key);
        const Value next = number_in(node, trees::children) + convert_unsigned(second, Base::i64);
        nodes[k].set(next);
        changes = changes | binary(Op::bit_xor, next, node);
      }
      return changes;
    };
    const int64_t sure_steps = op_.usual_depth + steps_beyond_usual;
    builder_.loop(op_.depth <= sure_steps ? depth : lesser(depth, sure_steps), [&](const Value& /*step*/) { step(); });
    if (op_.depth > sure_steps) {
      const Variable steps_left(builder_, {Base::i64}, depth - sure_steps);
      builder_.repeat_while([&] { return 0 < steps_left.get(); },
                            [&] {
                              const Value ended = equal(step(), 0);
                              steps_left.set(select(ended, 0, steps_left.get() - 1));
                            });
    }
    for (size_t k = 0; k < walks.size(); ++k) add_votes(nodes[k].get(), offset(totals, walks[k].row * width_, real_));
  }

  void add_votes(const Value& leaf, const Value& totals) {
    const Value votes = offset(frame_.operand(trees::votes), number_in(leaf, trees::vote_row) * width_, real_);
    for_each_piece([&](const Value& at, Type type) {
      const Value total = offset(totals, at, real_);
      const Values pair{builder_.load(type, total), builder_.load(type, offset(votes, at, real_))};
      builder_.store(total, apply(combiner_of(op_.combine), element_, pair, element_));
    });
  }

  /// Cuts a row of votes into whole vectors and then ever narrower ones, since masked stores are slow on some CPUs.
  void for_each_piece(const std::function<void(const Value& at, Type)>& body) {
    int64_t done = width_ - width_ % lanes_;
    builder_.loop(0, done, lanes_, [&](const Value& at) { body(at, {real_, lanes_}); });
    while (done < width_) {
      const auto lanes = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(width_ - done)));
      body(done, {real_, lanes});
      done += lanes;
    }
  }

  Frame& frame_;
  Builder& builder_;
  const ir::DecisionTrees& op_;
  ElementType element_;
  Base real_;
  Base word_;
  int64_t lanes_;
  int64_t columns_;
  /// The trees in a group.
  int64_t count_;
  int64_t width_;
};

}  // namespace

void generate_decision_trees(Frame& frame, const CpuTarget& target) {
  if (frame.node().result().type().element_count() != 0) TreeWalker(frame, target).generate();
}

}  // namespace onnxc::backends::cpu
