// The kernels that look for positions: ArgReduce and TruePositions.

#include <algorithm>
#include <bit>
#include <limits>

#include "backends/cpu/kernels/generators.h"
#include "backends/cpu/kernels/vector_loops.h"
#include "backends/kernel/buffer_elements.h"
#include "backends/kernel/order_keys.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;

/// Of a mask, for one task: about a microsecond of counting.
constexpr int64_t shortest_block = 16384;

/// For each lane, the lowest key so far and the step that brought it.
class Leaders {
 public:
  Leaders(Frame& frame, int64_t lanes)
      : builder_(frame.builder()),
        op_(*frame.node().as<ir::ArgReduce>()),
        type_(frame.node().operand(0).element()),
        keys_(builder_, {storage_base(key_type(type_)), lanes}, greatest_key(type_)),
        steps_(builder_, {Base::i32, lanes}, 0) {}

  void offer(const Value& elements, const Value& step) const {
    // A NaN wins either way, so a minimum of floats is the maximum of their negatives.
    const bool is_max = op_.kind == ir::ReduceKind::max;
    const Value key = order_key(type_, is_float(type_) && !is_max ? -elements : elements, is_max || is_float(type_));
    const Value best = keys_.get();
    const Value wins = op_.last ? key <= best : key < best;
    const Value earlier = steps_.get();
    keys_.set(lesser(key, best));
    steps_.set(select(wins, narrow_index(builder_, step), earlier));
  }

  [[nodiscard]] Value steps() const { return convert_unsigned(steps_.get(), Base::i64); }

  /// The winner among lanes that are neighbours along the axis.
  [[nodiscard]] Value overall() const {
    const Value keys = keys_.get();
    const Value steps = steps_.get();
    const Value positions = steps + builder_.iota(steps.type());
    const Value is_best = equal(keys, fold_lanes(keys, lesser));
    const Value tied = select(is_best, positions, op_.last ? 0 : std::numeric_limits<int32_t>::max());
    return convert_unsigned(fold_lanes(tied, op_.last ? greater : lesser), Base::i64);
  }

 private:
  Builder& builder_;
  const ir::ArgReduce& op_;
  ElementType type_;
  Variable keys_;
  Variable steps_;
};

/// Two registers hide the latency of the comparisons. An open extent takes one, so that more of its values fill it.
int64_t lanes_along(const Dim& extent, const CpuTarget& target) {
  if (!extent.is_constant()) return target.lanes;
  const auto fitting = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(extent.value())));
  return std::clamp<int64_t>(fitting, 2, 2 * target.lanes);
}

}  // namespace

// Lanes run along the axis if it is the last, and else across it. A last vector overlaps the one before it.
void generate_arg_reduce(Frame& frame, const CpuTarget& target) {
  const int64_t axis = frame.node().as<ir::ArgReduce>()->axis;
  const Shape& shape = frame.node().operand(0).shape();
  const Dim inner = product(std::span(shape).subspan(axis + 1));
  const int64_t row_lanes = lanes_along(shape[axis], target);
  const int64_t column_lanes = lanes_along(inner, target);
  const Dim in_rows = is_equal(inner, 1) * is_less(row_lanes - 1, shape[axis]);
  const Dim in_columns = is_less(column_lanes - 1, inner);
  const Dim strips = choose(in_columns, ceil_div(inner, column_lanes), inner);
  frame.launch().tasks = product(std::span(shape).first(axis)) * strips;
  frame.launch().cycles = ceil_div(4 * product(shape), target.lanes) + 10 * frame.launch().tasks;
  if (frame.launch().tasks == 0) return;
  require_narrow_indices(frame, shape[axis]);

  Builder& builder = frame.builder();
  const Elements result(frame.result(), ElementType::i64);
  const Value length = frame.size(shape[axis]);
  const auto search_row = [&](const Value& task) {
    const Elements row = operand_elements(frame, 0).from(task * length);
    const Leaders leaders(frame, row_lanes);
    builder.loop(0, length, row_lanes, [&](const Value& at) {
      const Value first = lesser(at, length - row_lanes);
      leaders.offer(row.get(first, row_lanes), first);
    });
    result.set(task, leaders.overall());
  };
  const auto search_columns = [&](const Value& task, int64_t lanes) {
    const Value width = frame.size(inner);
    const Value outer = quotient(task, frame.size(strips)) * width;
    const Value strip = remainder(task, frame.size(strips));
    // The last vector belongs to the task before it, so that no two threads write one result.
    const Value is_whole = strip * lanes + lanes <= width;
    const Value end = select(strip * lanes + 2 * lanes <= width, strip * lanes + lanes, width);
    builder.when(is_whole, [&] {
      builder.loop(strip * lanes, end, lanes, [&](const Value& column) {
        const Value first = lesser(column, width - lanes);
        const Elements columns = operand_elements(frame, 0).from(outer * length + first);
        const Leaders leaders(frame, lanes);
        builder.loop(length, [&](const Value& at) { leaders.offer(columns.get(at * width, lanes), at); });
        result.set(outer + first, leaders.steps());
      });
    });
  };
  frame.for_each_task([&](const Value& task) {
    builder.when(
        equal(frame.size(in_rows), 1), [&] { search_row(task); },
        [&] {
          builder.when(
              equal(frame.size(in_columns), 1), [&] { search_columns(task, column_lanes); },
              [&] { search_columns(task, 1); });
        });
  });
}

// A first round counts in each block of the mask, so that the second knows where each block's positions start.
void generate_true_positions(Frame& frame) {
  const Dim& length = frame.node().operand(0).dim(0);
  const Dim blocks = min(ceil_div(length, shortest_block), wanted_tasks());
  KernelLaunch& launch = frame.launch();
  launch.tasks = launch.closing_tasks = blocks;
  launch.cycles = ceil_div(length, 16);
  launch.closing_cycles = ceil_div(length, 4) + 3 * frame.node().result().dim(0);
  if (length == 0) return;

  Builder& builder = frame.builder();
  const Elements counts(frame.common(2 * blocks), ElementType::i64);
  const Elements mask = operand_elements(frame, 0);
  const Elements result(frame.result(), ElementType::i64);
  frame.for_each_task([&](const Value& task) {
    const Value block = remainder(task, frame.size(blocks));
    const Value size = frame.size(ceil_div(length, max(blocks, 1) * word_lanes) * word_lanes);
    const Value begin = lesser(block * size, frame.size(length));
    const Value end = lesser(begin + size, frame.size(length));
    const Variable found(builder, {Base::i64}, 0);
    const auto add = [&](const Value& count) { found.set(found.get() + count); };
    const auto count = [&] {
      for_each_stretch(builder, begin, end, word_lanes, [&](const Value& at, int64_t lanes) {
        add(builder.call(Op::call_intrinsic, "llvm.ctpop.i64", {Base::i64}, {bits_of(mask.get(at, lanes))}));
      });
      counts.set(block, found.get());
    };
    const auto write = [&] {
      builder.loop(block, [&](const Value& earlier) { add(counts.get(earlier)); });
      for_each_stretch(builder, begin, end, word_lanes, [&](const Value& at, int64_t lanes) {
        for_each_set_lane(mask.get(at, lanes), [&](const Value& lane) {
          const Value place = found.get();
          result.set(place, at + lane);
          found.set(place + 1);
        });
      });
    };
    builder.when(task < frame.size(blocks), count, write);
  });
}

}  // namespace onnxc::backends::cpu
