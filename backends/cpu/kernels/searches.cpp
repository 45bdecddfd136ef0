// The kernels that look for positions: ArgReduce and TruePositions.

#include <limits>

#include "backends/cpu/kernels/generators.h"
#include "backends/cpu/kernels/leaderboards.h"
#include "backends/cpu/kernels/vector_loops.h"
#include "backends/kernel/buffer_elements.h"
#include "backends/kernel/order_keys.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;

/// Of a mask, for one task: about a microsecond of counting.
constexpr int64_t shortest_block = 16384;
/// Up to this many vectors, transposing a row costs less than finding the best of its lanes.
constexpr int64_t most_vectors_in_short_row = 4;

/// The winner among lanes that are neighbours along the axis.
Value best_of_lanes(const Leaderboard& board, bool prefers_last) {
  const Value keys = board.keys(0);
  const Value steps = board.steps(0);
  const Value positions = steps + steps.builder()->iota(steps.type());
  const Value is_best = equal(keys, fold_lanes(keys, lesser));
  const Value tied = select(is_best, positions, prefers_last ? 0 : std::numeric_limits<int32_t>::max());
  return convert_unsigned(fold_lanes(tied, prefers_last ? greater : lesser), Base::i64);
}

/// Lanes run along the row. A last vector overlaps the one before it.
void search_long_rows(Frame& frame, const Ranking& ranking, int64_t lanes, const Dim& used) {
  const ir::Type& type = frame.node().operand(0).type();
  KernelLaunch& launch = frame.launch();
  launch.tasks = launch.tasks + used * frame.node().result().type().element_count();
  launch.cycles = launch.cycles + used * ceil_div(8 * type.element_count(), lanes);
  const Value length = frame.size(type.shape[ranking.axis]);
  frame.for_each_task([&](const Value& task) {
    const Elements row = operand_elements(frame, 0).from(task * length);
    const Leaderboard board(frame, ranking, lanes);
    frame.builder().loop(0, length, lanes, [&](const Value& at) {
      const Value first = lesser(at, length - lanes);
      board.offer(row.get(first, lanes), first);
    });
    Elements(frame.result(), ElementType::i64).set(task, best_of_lanes(board, ranking.prefers_last));
  });
}

}  // namespace

void generate_arg_reduce(Frame& frame, const CpuTarget& target) {
  const ir::ArgReduce& op = *frame.node().as<ir::ArgReduce>();
  const ElementType type = frame.node().operand(0).element();
  const bool is_max = op.kind == ir::ReduceKind::max;
  // A NaN wins either way, so a minimum of floats is the maximum of their negatives.
  const auto key_of = [&](const Value& elements) {
    return order_key(type, is_float(type) && !is_max ? -elements : elements, is_max || is_float(type));
  };
  const Ranking ranking{op.axis, 1, op.last, key_of, most_vectors_in_short_row * target.lanes};
  // Two registers hide the latency of the comparisons.
  generate_leaderboards(frame, target.lanes, ranking,
                        [&](const Dim& used) { search_long_rows(frame, ranking, 2 * target.lanes, used); });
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
