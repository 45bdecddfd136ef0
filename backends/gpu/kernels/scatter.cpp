#include <algorithm>

#include "backends/gpu/kernels/generators.h"
#include "backends/kernel/buffer_elements.h"
#include "compiler/ir/operands.h"

namespace onnxc::backends::gpu {
namespace {

using ir::Expr;
using kernel::Elements;

/// A block that owns a part of a scatter's result looks at every update, so there are few, with much to copy.
constexpr int64_t most_owners = 128;
constexpr int64_t smallest_owned_part = 4096;

/// The positions that a block may write. One that an earlier failure left out of range is nobody's.
struct Part {
  Value begin;
  Value end;

  [[nodiscard]] Value holds(const Value& position) const {
    const Value is_past_begin = begin <= position;
    return is_past_begin & (position < end);
  }
};

/// The updates of a scatter whose buffers begin at `first_buffer` among those of the kernel.
class Updates {
 public:
  Updates(ThreadBlock& block, const ir::Node& node, int64_t first_buffer = 0)
      : block_(block),
        op_(*node.as<ir::Scatter>()),
        result_(block.frame().operand(first_buffer + std::ssize(node.operands())), node.result().element()),
        size_(node.result().type().element_count()) {
    if (op_.position.empty()) {
      op_.shape = {node.operand(2).type().element_count()};
      op_.position = Expr::load(1, ElementType::i64, Dim::index(0, op_.shape[0]));
      op_.update = Expr::load(2, node.result().element(), Dim::index(0, op_.shape[0]));
    }
    for (Expr* formula : {&op_.position, &op_.update}) {
      *formula = block.bounded(transform(*formula, [&](const Expr& part) -> std::optional<Expr> {
        if (part.kind() != Expr::Kind::load) return std::nullopt;
        return Expr::load(first_buffer + part.operand(), part.type(), part.argument(0));
      }));
    }
  }

  [[nodiscard]] Dim count() const { return product(op_.shape); }
  [[nodiscard]] Dim blocks_for_all() const { return ceil_div(count(), most_threads); }
  [[nodiscard]] const Elements& result() const { return result_; }

  Value position(const Value& k) { return evaluate(op_.position, k); }

  void apply(const Value& k, const Value& position) {
    Value value = evaluate(op_.update, k);
    if (const auto kind = op_.combine)
      value = kernel::apply(combiner_of(*kind), result_.type(), {result_.get(position), value}, result_.type());
    result_.set(position, value);
  }

  void apply_if_own(const Value& k, const Part& part) {
    const Value at = position(k);
    block_.builder().when(part.holds(at), [&] { apply(k, at); });
  }

  /// Each thread of that one of blocks_for_all() applies an update.
  void apply_at_once(const Value& block_index) {
    const Value k = block_index * most_threads + block_.thread();
    block_.builder().when(k < block_.size(count()), [&] { apply_if_own(k, {0, block_.size(size_)}); });
  }

 private:
  Value evaluate(const Expr& formula, const Value& k) {
    Value value;
    block_.emitter().with_indices(0, block_.frame().unflatten(k, op_.shape),
                                  [&] { value = block_.emitter().emit(formula); });
    return value;
  }

  ThreadBlock& block_;
  ir::Scatter op_;
  Elements result_;
  Dim size_;
};

/// Each element belongs to one thread. The block fetches the positions a batch at a time, and if any is in its part,
/// every thread goes through the batch in order.
void apply_in_order(ThreadBlock& block, Updates& updates, const Part& part) {
  kernel::Builder& builder = block.builder();
  const int64_t threads = block.shape().threads;
  const Value count = block.size(updates.count());
  const Elements batch(block.allocate_shared(8 * threads), ElementType::i64);
  builder.loop(0, count, threads, [&](const Value& first) {
    const Value own = first + block.thread();
    const Variable fetched(builder, {Base::i64}, -1);
    builder.when(own < count, [&] { fetched.set(updates.position(own)); });
    batch.set(block.thread(), fetched.get());
    const Value matters = block.any_thread(part.holds(fetched.get()));
    builder.when(matters, [&] {
      builder.loop(threads, [&](const Value& k) {
        const Value position = batch.get(k);
        const Value is_own = equal(position & (threads - 1), block.thread());
        builder.when(is_own & part.holds(position), [&] { updates.apply(first + k, position); });
      });
    });
    block.sync();
  });
}

}  // namespace

// Blocks cannot wait for each other, so each copies and then updates a part of the result.
void generate_scatter(ThreadBlock& block) {
  const ir::Scatter& op = *block.node().as<ir::Scatter>();
  kernel::Builder& builder = block.builder();
  const Dim count = block.node().result().type().element_count();
  Updates updates(block, block.node());
  if (op.in_place && op.distinct) {
    block.set_grid(updates.blocks_for_all(), most_threads);
    return updates.apply_at_once(block.block_index());
  }
  const int64_t threads =
      power_of_two_for(static_cast<double>(max(count, updates.count()).range().max), warp_size, most_threads);
  const Dim length = max(ceil_div(count, most_owners), smallest_owned_part);
  block.set_grid(ceil_div(count, length), threads);
  const Value begin = block.block_index() * block.size(length);
  const Part part{begin, lesser(begin + block.size(length), block.size(count))};
  if (!op.in_place) {
    builder.loop(begin + block.thread(), part.end, threads,
                 [&](const Value& at) { updates.result().set(at, operand_elements(block.frame(), 0).get(at)); });
    block.sync_buffers();
  }
  if (!op.distinct) return apply_in_order(block, updates, part);
  builder.loop(block.thread(), block.size(updates.count()), threads,
               [&](const Value& k) { updates.apply_if_own(k, part); });
}

bool can_join_scatters(const ir::Node& first, const ir::Node& second) {
  const auto is_parallel = [](const ir::Node& node) {
    const auto* op = node.as<ir::Scatter>();
    return op != nullptr && op->in_place && op->distinct && node.result().type().element_count() != 0;
  };
  const auto reads = [](const ir::Node& node, ir::Value value) {
    return std::ranges::count(node.operands(), without_reshapes(value), ir::without_reshapes) > 0;
  };
  return is_parallel(first) && is_parallel(second) && !reads(second, first.result()) &&
         !reads(first, second.operand(0)) &&
         first.result().type().element_count() == second.result().type().element_count();
}

void generate_joint_scatters(ThreadBlock& block, const ir::Node& first, const ir::Node& second) {
  Updates earlier(block, first);
  Updates later(block, second, std::ssize(first.operands()) + 1);
  block.set_grid(earlier.blocks_for_all() + later.blocks_for_all(), most_threads);
  const Value border = block.size(earlier.blocks_for_all());
  const Value& index = block.block_index();
  block.builder().when(
      index < border, [&] { earlier.apply_at_once(index); },
      [&] { later.apply_at_once(block.at_most(index - border, index)); });
}

}  // namespace onnxc::backends::gpu
