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
  /// Whether each update gets a thread. Otherwise each block owns a part of the result.
  [[nodiscard]] bool is_parallel() const { return op_.in_place && op_.distinct; }
  [[nodiscard]] Dim part_length() const { return max(ceil_div(size_, most_owners), smallest_owned_part); }
  [[nodiscard]] Dim blocks() const {
    return is_parallel() ? ceil_div(count(), most_threads) : ceil_div(size_, part_length());
  }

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

  /// What that one of blocks() does.
  void run(const Value& block_index);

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

// Blocks cannot wait for each other, so each copies and then updates a part of the result.
void Updates::run(const Value& block_index) {
  kernel::Builder& builder = block_.builder();
  const int64_t threads = block_.shape().threads;
  if (is_parallel()) {
    const Value k = block_index * threads + block_.thread();
    return builder.when(k < block_.size(count()), [&] { apply_if_own(k, {0, block_.size(size_)}); });
  }
  const Value begin = block_index * block_.size(part_length());
  const Part part{begin, lesser(begin + block_.size(part_length()), block_.size(size_))};
  if (!op_.in_place) {
    builder.loop(begin + block_.thread(), part.end, threads,
                 [&](const Value& at) { result_.set(at, operand_elements(block_.frame(), 0).get(at)); });
    block_.sync_buffers();
  }
  if (!op_.distinct) return apply_in_order(block_, *this, part);
  builder.loop(block_.thread(), block_.size(count()), threads, [&](const Value& k) { apply_if_own(k, part); });
}

}  // namespace

void generate_scatter(ThreadBlock& block) {
  Updates updates(block, block.node());
  const auto most = static_cast<double>(max(block.node().result().type().element_count(), updates.count()).range().max);
  block.set_grid(updates.blocks(),
                 updates.is_parallel() ? most_threads : power_of_two_for(most, warp_size, most_threads));
  updates.run(block.block_index());
}

bool can_join_scatters(const ir::Node& first, const ir::Node& second) {
  const auto is_in_place = [](const ir::Node& node) {
    const auto* op = node.as<ir::Scatter>();
    return op != nullptr && op->in_place && node.result().type().element_count() != 0;
  };
  const auto reads = [](const ir::Node& node, ir::Value value) {
    return std::ranges::count(node.operands(), without_reshapes(value), ir::without_reshapes) > 0;
  };
  return is_in_place(first) && is_in_place(second) && !reads(second, first.result()) &&
         !reads(first, second.operand(0)) &&
         first.result().type().element_count() == second.result().type().element_count();
}

void generate_joint_scatters(ThreadBlock& block, const ir::Node& first, const ir::Node& second) {
  Updates earlier(block, first);
  Updates later(block, second, std::ssize(first.operands()) + 1);
  block.set_grid(earlier.blocks() + later.blocks(), most_threads);
  const Value border = block.size(earlier.blocks());
  const Value& index = block.block_index();
  block.builder().when(
      index < border, [&] { earlier.run(index); }, [&] { later.run(block.at_most(index - border, index)); });
}

}  // namespace onnxc::backends::gpu
