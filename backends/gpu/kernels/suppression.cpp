// Non-maximum suppression. A block has one class, and each thread some of its boxes. In each trip the threads drop the
// boxes that the last one taken overlaps, and agree on the best that is left.

#include <limits>

#include "backends/gpu/kernels/generators.h"
#include "backends/kernel/boxes.h"
#include "backends/kernel/order_keys.h"

namespace onnxc::backends::gpu {
namespace {

using kernel::Elements;

/// A box is ranked by its key in the upper half of an i64, and its number in the lower.
constexpr int64_t number_limit = int64_t{1} << 32;
constexpr int64_t dropped = std::numeric_limits<int64_t>::max();

}  // namespace

void generate_suppression(ThreadBlock& block) {
  kernel::Frame& frame = block.frame();
  kernel::Builder& builder = block.builder();
  const Shape& shape = block.node().operand(1).shape();
  const int64_t threads = power_of_two_for(static_cast<double>(shape[2].range().max), warp_size, most_threads);
  block.set_grid(shape[0] * shape[1], threads);
  const Value size = block.size(shape[2]);
  const Value limit = block.size(block.node().result().dim(2));
  const Value& line = block.block_index();
  const Elements boxes = operand_elements(frame, 0).from(quotient(line, block.size(shape[1])) * size * 4);
  const Elements scores = operand_elements(frame, 1).from(line * size);
  const Elements result = Elements(frame.result(), ElementType::i64).from(line * limit);
  const Elements ranks = Elements(frame.scratch(product(shape), Base::i64), ElementType::i64).from(line * size);

  const Variable best(builder, {Base::i64});
  const auto rank_all = [&](const std::function<Value(const Value&)>& rank_of) {
    const Variable own(builder, {Base::i64}, dropped);
    builder.loop(block.thread(), size, threads, [&](const Value& box) {
      const Value rank = rank_of(box);
      ranks.set(box, rank);
      own.set(lesser(rank, own.get()));
    });
    best.set(block.combine({own.get()}, {threads}, kernel::lesser).front());
  };
  rank_all([&](const Value& box) {
    const Value score = scores.get(box);
    const Value rank = convert(order_key(ElementType::f32, score, true), Base::i64) * number_limit + box;
    return select(is_candidate(frame, score), rank, dropped);
  });
  const Variable count(builder, {Base::i64}, 0);
  const auto goes_on = [&] {
    const Value has_room = count.get() < limit;
    return has_room & (best.get() < dropped);
  };
  builder.repeat_while(goes_on, [&] {
    const Value number = best.get() & (number_limit - 1);
    const kernel::Box taken = box_at(boxes, number);
    builder.when(equal(block.thread(), 0), [&] { result.set(count.get(), number); });
    count.set(count.get() + 1);
    rank_all([&](const Value& box) {
      const Value overlap = kernel::intersection_over_union(box_at(boxes, box), taken);
      const Value overlaps = operand_elements(frame, 2).get(0) < overlap;
      const Value goes = overlaps | equal(box, number);
      return select(goes, dropped, ranks.get(box));
    });
  });
  builder.loop(count.get() + block.thread(), limit, threads, [&](const Value& at) { result.set(at, -1); });
}

}  // namespace onnxc::backends::gpu
