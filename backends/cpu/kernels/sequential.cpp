// The kernels in which each step depends on the one before: scatter, scan and sort.

#include "backends/cpu/kernels/generators.h"
#include "backends/kernel/buffer_elements.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;

constexpr Type integer{Base::i64};

/// Merges the sorted runs [first, middle) and [middle, end) of `from` into `to`.
void merge_runs(Builder& builder, const Elements& from, const Elements& to, const Value& first, const Value& middle,
                const Value& end, const std::function<Value(Value, Value)>& goes_before) {
  const Variable left(builder, integer, first);
  const Variable right(builder, integer, middle);
  builder.loop(first, end, 1, [&](const Value& at) {
    const Value left_item = from.get(lesser(left.get(), middle - 1));
    const Value right_item = from.get(lesser(right.get(), end - 1));
    const Value right_wins = goes_before(right_item, left_item);
    const Value take_right = select(left.get() < middle, right_wins & (right.get() < end), 1);
    to.set(at, select(take_right, right_item, left_item));
    const Value step = convert_unsigned(take_right, Base::i64);
    right.set(right.get() + step);
    left.set(left.get() + (1 - step));
  });
}

}  // namespace

void generate_scatter(Frame& frame) {
  constexpr int64_t updates_per_task = 1024;
  const ir::Node& node = frame.node();
  const ir::Scatter& op = *node.as<ir::Scatter>();
  const ir::Type& type = node.result().type();
  const Dim updates = node.operand(2).type().element_count();
  const Elements result(op.in_place ? frame.operand(0) : frame.result(), type.element);
  const auto write = [&](const Value& k, const Value& position) {
    Value value = operand_elements(frame, 2).get(k);
    if (op.combine) value = apply(combiner_of(*op.combine), type.element, {result.get(position), value}, type.element);
    result.set(position, value);
  };
  const auto update = [&](const Value& k) {
    const Value position = operand_elements(frame, 1).get(k);
    if (op.distinct) return write(k, position);
    frame.builder().when(-1 < position, [&] { write(k, position); });
  };
  frame.launch().cycles = 4 * updates + (op.in_place ? 0 : ceil_div(type.bytes(), 16));
  // No update may come before the copy has ended, so only a scatter without one is divided.
  if (op.in_place && op.distinct) {
    frame.launch().tasks = ceil_div(updates, updates_per_task);
    return frame.for_each_task([&](const Value& task) {
      const Value first = task * updates_per_task;
      frame.builder().loop(first, lesser(first + updates_per_task, frame.size(updates)), 1, update);
    });
  }
  frame.launch().tasks = min(type.element_count(), 1);
  if (!op.in_place) frame.builder().copy(frame.result(), frame.operand(0), frame.size(type.bytes()));
  frame.builder().loop(frame.size(updates), update);
}

void generate_scan(Frame& frame) {
  const ir::Scan& op = *frame.node().as<ir::Scan>();
  const ir::Type& type = frame.node().result().type();
  const Dim inner = product(std::span(type.shape).subspan(op.axis + 1));
  const Dim& length = type.shape[op.axis];
  frame.launch().tasks = product(std::span(type.shape).first(op.axis)) * inner;
  frame.launch().cycles = 4 * type.element_count();
  const ElementType total_type = summed_as(type.element);
  frame.for_each_task([&](const Value& task) {
    const Value stride = frame.size(inner);
    const Value within = remainder(task, stride);
    const Value start = (task - within) * frame.size(length) + within;
    const Variable total(frame.builder(), {register_base(total_type)},
                         element_constant(frame.builder(), identity_of(op.kind, total_type)));
    frame.builder().loop(frame.size(length), [&](const Value& k) {
      const Value position = start + k * stride;
      total.set(
          apply(combiner_of(op.kind), total_type, {total.get(), operand_elements(frame, 0).get(position)}, total_type));
      Elements(frame.result(), type.element).set(position, total.get());
    });
  });
}

// A bottom-up merge sort of the indices, between the result and the scratch space.
void generate_sort(Frame& frame) {
  const ir::Type& type = frame.node().operand(0).type();
  const bool descending = frame.node().as<ir::Sort>()->descending;
  Builder& builder = frame.builder();
  frame.launch().tasks = product(std::span(type.shape).first(type.rank() - 1));
  frame.launch().cycles = 100 * type.element_count();
  const Value spare = frame.scratch(type.shape.back(), Base::i64);
  const Value length = builder.as(frame.size(type.shape.back()), integer);
  frame.for_each_task([&](const Value& row) {
    const Value result = offset(frame.result(), row * length, Base::i64);
    const Variable from(builder, {Base::pointer}, result);
    const Variable width(builder, integer, 1);
    builder.loop(length, [&](const Value& k) { Elements(result, ElementType::i64).set(k, k); });
    const auto goes_before = [&](const Value& a, const Value& b) {
      const Elements keys = operand_elements(frame, 0);
      const Value lower = keys.get(row * length + (descending ? b : a));
      return sorts_below(type.element, lower, keys.get(row * length + (descending ? a : b)));
    };
    builder.repeat_while([&] { return width.get() < length; },
                         [&] {
                           const Value run = width.get();
                           const Value to = select(equal(from.get(), result), spare, result);
                           builder.loop(0, length, 2 * run, [&](const Value& first) {
                             const Value middle = lesser(first + run, length);
                             merge_runs(builder, {from.get(), ElementType::i64}, {to, ElementType::i64}, first, middle,
                                        lesser(middle + run, length), goes_before);
                           });
                           from.set(to);
                           width.set(2 * run);
                         });
    builder.when(not_equal(from.get(), result), [&] { builder.copy(result, spare, length * 8); });
  });
}

}  // namespace onnxc::backends::cpu
