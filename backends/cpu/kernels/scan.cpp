// Scans. Along an inner axis, lanes run across it, and a task goes down a strip of columns row by row.
//
// Along the last axis, a vector is scanned within its register in log2(lanes) steps, by Sklansky's method: each upper
// half takes in the last element of its lower half. Unlike other trees, that never lets a sum of non-negative terms
// fall. A row is scanned in blocks of a fixed length, each from nothing and then added to the total of those before.
// That bounds the rounding errors, and lets many threads share a row with the same result: a first round of tasks then
// finds the totals of the blocks.

#include <algorithm>
#include <bit>

#include "backends/cpu/kernels/generators.h"
#include "backends/cpu/kernels/vector_loops.h"
#include "backends/kernel/buffer_elements.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;

constexpr int64_t block_length = 4096;
/// Threads that share a row read it twice, which pays only if there are this many.
constexpr int64_t fewest_sharers = 4;
/// The totals of a strip stay in the first-level cache.
constexpr int64_t widest_strip = 2048;
constexpr int64_t strip_unit = 32;
/// A page of float32. With narrower strips, each thread prefetches the lines that its neighbour is writing.
constexpr int64_t narrowest_strip = 1024;
/// So few columns keep their totals in registers, since each step would wait for the one before to be stored.
constexpr int64_t most_columns_in_registers = 8;

class ScanGenerator {
 public:
  ScanGenerator(Frame& frame, int64_t lanes)
      : frame_(frame),
        builder_(frame.builder()),
        lanes_(lanes),
        op_(*frame.node().as<ir::Scan>()),
        type_(frame.node().result().type()),
        total_type_(summed_as(type_.element)),
        outer_(product(std::span(type_.shape).first(op_.axis))),
        inner_(product(std::span(type_.shape).subspan(op_.axis + 1))),
        steps_(max(length() - (op_.exclusive ? 1 : 0), 0)) {}

  void generate() {
    frame_.launch().cycles = frame_.launch().closing_cycles = ceil_div(type_.element_count(), 2);
    const Dim is_filled = min(length(), 1);
    const Dim in_rows = is_equal(inner_, 1);
    builder_.when(
        equal(frame_.size(in_rows), 1), [&] { scan_rows(in_rows * is_filled); },
        [&] { scan_columns((1 - in_rows) * is_filled); });
  }

 private:
  /// One line along the axis, or a strip of them.
  struct Line {
    Elements source;
    Elements result;
  };

  [[nodiscard]] const Dim& length() const { return type_.shape[op_.axis]; }

  [[nodiscard]] Line line_at(const Value& start) const {
    return {operand_elements(frame_, 0).from(start), Elements(frame_.result(), type_.element).from(start)};
  }

  [[nodiscard]] Value neutral(int64_t lanes = 1) const {
    return builder_.as(element_constant(builder_, identity_of(op_.kind, total_type_)),
                       {register_base(total_type_), lanes});
  }

  [[nodiscard]] Value combined(const Value& a, const Value& b) const {
    return apply(combiner_of(op_.kind), total_type_, {a, b}, total_type_);
  }

  /// The lowest index along the axis that `lanes` steps from `step` on visit.
  [[nodiscard]] Value place_of(const Value& step, int64_t lanes = 1) const {
    return op_.reverse ? frame_.size(length() - lanes) - step : step;
  }
  /// An exclusive scan is an inclusive one, a step later.
  [[nodiscard]] Value result_place_of(const Value& step, int64_t lanes = 1) const {
    return place_of(step + (op_.exclusive ? 1 : 0), lanes);
  }

  void scan_few_columns(int64_t columns, const Dim& used) {
    frame_.launch().tasks = frame_.launch().tasks + used * outer_;
    frame_.for_each_task([&](const Value& task) {
      const Line strip = line_at(task * frame_.size(length() * columns));
      std::vector<Variable> totals;
      for (int64_t column = 0; column < columns; ++column) {
        totals.emplace_back(builder_, neutral().type(), neutral());
        if (op_.exclusive) strip.result.from(place_of(0) * columns).set(column, neutral());
      }
      builder_.loop(frame_.size(steps_), [&](const Value& step) {
        const Elements source = strip.source.from(place_of(step) * columns);
        const Elements result = strip.result.from(result_place_of(step) * columns);
        for (int64_t column = 0; column < columns; ++column) {
          const Value before = totals[column].get();
          const Value total = combined(before, source.get(column));
          totals[column].set(total);
          result.set(column, total);
        }
      });
    });
  }

  void scan_columns(const Dim& used) {
    if (inner_.is_constant() && inner_.value() <= most_columns_in_registers)
      return scan_few_columns(inner_.value(), used);
    const Dim sharers = ceil_div(thread_count(), max(outer_, 1));
    const Dim width = min(max(ceil_div(inner_, sharers * strip_unit) * strip_unit, narrowest_strip), widest_strip);
    const Dim strips = ceil_div(inner_, width);
    frame_.launch().tasks = frame_.launch().tasks + used * outer_ * strips;
    const Elements totals(frame_.scratch(widest_strip, storage_base(total_type_)), total_type_);
    const Value pitch = frame_.size(inner_);
    const auto lanes = std::min(lanes_, static_cast<int64_t>(std::bit_floor<uint64_t>(inner_.range().max)));
    frame_.for_each_task([&](const Value& task) {
      const Value first = remainder(task, frame_.size(strips)) * frame_.size(width);
      const Value count = lesser(pitch - first, frame_.size(width));
      const Line strip = line_at(quotient(task, frame_.size(strips)) * frame_.size(length() * inner_) + first);
      for_each_stretch(builder_, 0, count, lanes, [&](const Value& at, int64_t used_lanes) {
        totals.set(at, neutral(used_lanes));
        if (op_.exclusive) strip.result.from(place_of(0) * pitch).set(at, neutral(used_lanes));
      });
      builder_.loop(frame_.size(steps_), [&](const Value& step) {
        const Elements source = strip.source.from(place_of(step) * pitch);
        const Elements result = strip.result.from(result_place_of(step) * pitch);
        for_each_stretch(builder_, 0, count, lanes, [&](const Value& at, int64_t used_lanes) {
          const Value before = totals.get(at, used_lanes);
          const Value total = combined(before, source.get(at, used_lanes));
          totals.set(at, total);
          result.set(at, total);
        });
      });
    });
  }

  /// Regrouped, a product of floats could overflow where the one in order does not.
  [[nodiscard]] bool keeps_order() const { return op_.kind == ir::ReduceKind::product && is_float(total_type_); }

  [[nodiscard]] Value scanned(Value vector) const {
    const auto lanes = static_cast<int>(vector.lanes());
    for (int half = 1; half < lanes; half *= 2) {
      std::vector<int> picks(lanes);
      for (int lane = 0; lane < lanes; ++lane) picks[lane] = (lane & half) != 0 ? (lane & -half) - 1 : lanes + lane;
      vector = combined(builder_.shuffle(vector, neutral(lanes), picks), vector);
    }
    return vector;
  }

  /// Gives the total of the block alone. Without `before`, it writes nothing.
  Value scan_block(const Line& row, const Value& block, const Value& before) {
    const int64_t widest = keeps_order() || length().range().max < lanes_ ? 1 : lanes_;
    const Value steps = frame_.size(steps_);
    const Value begin = keeps_order() ? Value(0) : block * block_length;
    const Variable carry(builder_, neutral().type(), neutral());
    const auto in_order = [&](const Value& vector) { return op_.reverse ? mirrored(vector) : vector; };
    const Value end = keeps_order() ? steps : lesser(begin + block_length, steps);
    for_each_stretch(builder_, begin, end, widest, [&](const Value& step, int64_t lanes) {
      const Value own = scanned(in_order(row.source.get(place_of(step, lanes), lanes)));
      const Value earlier = carry.get();
      carry.set(combined(earlier, extract(own, lanes - 1, 1)));
      if (!before) return;
      const Value totals = combined(before, combined(earlier, own));
      row.result.set(result_place_of(step, lanes), in_order(totals));
    });
    return carry.get();
  }

  void scan_rows(const Dim& used) {
    const Dim blocks = keeps_order() ? 1 : max(ceil_div(steps_, block_length), 1);
    const Dim sharers = min(floor_div(thread_count(), max(outer_, 1)), blocks);
    const Dim is_shared = blocks.range().max < fewest_sharers ? 0 : is_less(fewest_sharers - 1, sharers);
    const Dim pieces = max(is_shared * sharers, 1);
    const Dim tasks = used * outer_ * pieces;
    frame_.launch().tasks = frame_.launch().tasks + tasks;
    frame_.launch().closing_tasks = is_shared * tasks;
    const Elements all_totals(frame_.common(2 * is_shared * outer_ * blocks), total_type_);
    frame_.for_each_task([&](const Value& task) {
      const Value own = is_shared == 0 ? task : remainder(task, frame_.size(tasks));
      const Value number = quotient(own, frame_.size(pieces));
      const Value share = remainder(own, frame_.size(pieces)) * frame_.size(blocks);
      const Value first = quotient(share, frame_.size(pieces));
      const Value end = quotient(share + frame_.size(blocks), frame_.size(pieces));
      const Line row = line_at(number * frame_.size(length()));
      const Elements totals = all_totals.from(number * frame_.size(blocks));
      const auto find_totals = [&] {
        builder_.loop(first, end, 1, [&](const Value& block) { totals.set(block, scan_block(row, block, {})); });
      };
      const auto write = [&] {
        const Variable before(builder_, neutral().type(), neutral());
        const auto include = [&](const Value& total) { before.set(combined(before.get(), total)); };
        builder_.loop(first, [&](const Value& block) { include(totals.get(block)); });
        if (op_.exclusive) builder_.when(equal(first, 0), [&] { row.result.set(place_of(0), neutral()); });
        builder_.loop(first, end, 1, [&](const Value& block) { include(scan_block(row, block, before.get())); });
      };
      builder_.when(is_shared == 0 ? Value(0) : task < frame_.size(is_shared * tasks), find_totals, write);
    });
  }

  Frame& frame_;
  Builder& builder_;
  int64_t lanes_;
  const ir::Scan& op_;
  const ir::Type& type_;
  ElementType total_type_;
  Dim outer_;
  Dim inner_;
  /// The elements along the axis that count for some result.
  Dim steps_;
};

}  // namespace

void generate_scan(Frame& frame, const CpuTarget& target) {
  if (frame.node().result().type().element_count() != 0) ScanGenerator(frame, target.lanes).generate();
}

}  // namespace onnxc::backends::cpu
