// Non-maximum suppression. A task filters the scores of one class, sorts what is left once, and goes through it until
// it has taken enough boxes. Each is compared with those taken before, a vector at a time.

#include "backends/cpu/kernels/generators.h"
#include "backends/cpu/kernels/key_sorter.h"
#include "backends/cpu/kernels/vector_loops.h"
#include "backends/kernel/boxes.h"
#include "backends/kernel/order_keys.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;

/// Gives the number of candidates.
Value collect_candidates(Frame& frame, const Elements& scores, const Value& boxes, const KeyedItems& items) {
  Builder& builder = frame.builder();
  const Variable count(builder, {Base::i64}, 0);
  for_each_stretch(builder, 0, boxes, word_lanes, [&](const Value& at, int64_t lanes) {
    for_each_set_lane(is_candidate(frame, scores.get(at, lanes)), [&](const Value& lane) {
      const Value box = at + lane;
      const Value place = count.get();
      items.keys.set(place, order_key(ElementType::f32, scores.get(box), true));
      items.indices.set(place, narrow_index(builder, box));
      count.set(place + 1);
    });
  });
  return count.get();
}

/// The boxes that a class has taken, with an array for each coordinate.
class TakenBoxes {
 public:
  TakenBoxes(Frame& frame, int64_t lanes, const Dim& limit)
      : builder_(frame.builder()), lanes_(lanes), count_(builder_, {Base::i64}, 0) {
    for (size_t k = 0; k < Box().size(); ++k) coordinates_.emplace_back(frame.scratch(limit + lanes), ElementType::f32);
  }

  [[nodiscard]] Value count() const { return count_.get(); }

  /// The lanes past the last box repeat it.
  void add(const Box& box) const {
    const Value place = count();
    for (size_t k = 0; k < box.size(); ++k) coordinates_[k].set(place, builder_.as(box[k], {Base::f32, lanes_}));
    count_.set(place + 1);
  }

  [[nodiscard]] Value admit(const Box& box, const Value& greatest_overlap) const {
    const Variable is_free(builder_, {Base::i1}, 1);
    const Variable next(builder_, {Base::i64}, 0);
    const Value end = count();
    const auto goes_on = [&] {
      const Value has_more = next.get() < end;
      return has_more & is_free.get();
    };
    builder_.repeat_while(goes_on, [&] {
      const Value at = next.get();
      Box others;
      for (size_t k = 0; k < box.size(); ++k) others[k] = coordinates_[k].get(at, lanes_);
      is_free.set(inverted(any(greatest_overlap < intersection_over_union(box, others))));
      next.set(at + lanes_);
    });
    return is_free.get();
  }

 private:
  Builder& builder_;
  int64_t lanes_;
  Variable count_;
  std::vector<Elements> coordinates_;
};

}  // namespace

void generate_suppression(Frame& frame, const CpuTarget& target) {
  const Shape& shape = frame.node().operand(1).shape();
  const Dim& limit = frame.node().result().dim(2);
  frame.launch().tasks = shape[0] * shape[1] * min(limit, 1);
  frame.launch().cycles = shape[0] * shape[1] * (2 * shape[2] + 100 * limit);
  if (frame.launch().tasks == 0) return;
  require_narrow_indices(frame, shape[2]);

  Builder& builder = frame.builder();
  KeySorter sorter(frame, target.lanes, ElementType::f32, shape[2]);
  const Value size = frame.size(shape[2]);
  const Value most = frame.size(limit);
  frame.for_each_task([&](const Value& task) {
    const Elements boxes = operand_elements(frame, 0).from(quotient(task, frame.size(shape[1])) * size * 4);
    const Elements result = Elements(frame.result(), ElementType::i64).from(task * most);
    const Value count = collect_candidates(frame, operand_elements(frame, 1).from(task * size), size, sorter.items());
    const Elements order = sorter.sort(count).indices;
    const TakenBoxes taken(frame, target.lanes, limit);
    const Variable next(builder, {Base::i64}, 0);
    const auto goes_on = [&] {
      const Value has_more = next.get() < count;
      return has_more & (taken.count() < most);
    };
    builder.repeat_while(goes_on, [&] {
      const Value number = convert_unsigned(order.get(next.get()), Base::i64);
      const Box box = box_at(boxes, number);
      builder.when(taken.admit(box, operand_elements(frame, 2).get(0)), [&] {
        result.set(taken.count(), number);
        taken.add(box);
      });
      next.set(next.get() + 1);
    });
    builder.loop(taken.count(), most, 1, [&](const Value& at) { result.set(at, -1); });
  });
}

}  // namespace onnxc::backends::cpu
