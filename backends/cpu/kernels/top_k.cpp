// TopK and Sort, on the keys of order_key(), of which the lowest go first.
//
// A first pass deals the row out to about 2k groups and finds the minimum of each. At least k keys do not exceed the
// k-th of those minima, and in most rows few more. A second pass collects them, skipping the tiles that have none, and
// only they are sorted. In the worst case that is the whole row, which is still linear.
//
// Where there are fewer rows than threads, a long row is cut into chunks. Each gives its best k, and a second round of
// tasks sorts those. Every step keeps ties in order, so the result does not depend on the chunks.
//
// A few elements of short rows, or along another axis, are left to leaderboards.h.

#include "backends/cpu/kernels/generators.h"
#include "backends/cpu/kernels/key_sorter.h"
#include "backends/cpu/kernels/leaderboards.h"
#include "backends/cpu/kernels/vector_loops.h"
#include "backends/cpu/target/leaderboard_size.h"
#include "backends/kernel/order_keys.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;

/// A chunk takes a few microseconds at least, and is long enough beside k that the second round is short.
constexpr int64_t shortest_chunk = 16384;
constexpr int64_t least_reduction = 16;
constexpr int64_t cycles_per_sorted_item = 20;
constexpr int64_t cycles_per_row = 100;
/// Up to this many vectors, a row has too few tiles for the first pass to rule out much.
constexpr int64_t most_vectors_in_short_row = 8;

Dim chunks_for(const Dim& rows, const Dim& length, const Dim& count) {
  if (count == length || length.range().max < 2 * shortest_chunk) return 1;
  const Dim most = floor_div(length, max(least_reduction * count, shortest_chunk));
  return max(min(ceil_div(thread_count(), max(rows, 1)), most), 1);
}

class TopKGenerator {
 public:
  TopKGenerator(Frame& frame, int64_t lanes, const ir::TopK& op)
      : frame_(frame),
        builder_(frame.builder()),
        lanes_(lanes),
        op_(op),
        type_(frame.node().operand(0).type()),
        rows_(product(std::span(type_.shape).first(op.axis))),
        chunks_(chunks_for(rows_, length(), op.count)),
        sorter_(frame, lanes, type_.element, max(longest_chunk(), chunks_ * op.count)),
        found_(builder_, {Base::i64}) {}

  void generate(const Dim& used) {
    KernelLaunch& launch = frame_.launch();
    const Dim is_split = used * min(chunks_ - 1, 1);
    const Dim tasks = rows_ * chunks_ * min(op_.count, 1);
    const Dim row_cycles = ceil_div(4 * length(), lanes_) + cycles_per_sorted_item * op_.count + cycles_per_row;
    launch.tasks = launch.tasks + used * tasks;
    launch.cycles = launch.cycles + used * rows_ * row_cycles;
    launch.closing_tasks = rows_ * is_split * min(op_.count, 1);
    launch.closing_cycles = rows_ * chunks_ * op_.count * cycles_per_sorted_item;
    const Elements winners(frame_.common(tasks * op_.count * is_split), ElementType::i32);
    const Value k = frame_.size(op_.count);
    const Value chunks = frame_.size(chunks_);
    const Value size = frame_.size(length());
    require_narrow_indices(frame_, length());
    frame_.for_each_task([&](const Value& task) {
      const Value merges = chunks_ == 1 ? Value(0) : frame_.size(tasks) <= task;
      const Value earlier_round = task - frame_.size(tasks);
      const Value number = select(merges, earlier_round, quotient(task, chunks));
      const Elements row = operand_elements(frame_, 0).from(number * size);
      found_.set(0);
      builder_.when(
          merges, [&] { collect_listed(row, winners.from(number * chunks * k), chunks * k); },
          [&] {
            const Value start = remainder(task, chunks) * size;
            const Value begin = quotient(start, chunks);
            collect(row, begin, quotient(start + size, chunks));
          });
      const Elements best = sorter_.sort(found_.get()).indices;
      builder_.when(
          merges | equal(chunks, 1), [&] { write(best, Elements(frame_.result(), ElementType::i64).from(number * k)); },
          [&] { write(best, winners.from(task * k)); });
    });
  }

 private:
  [[nodiscard]] const Dim& length() const { return type_.shape[op_.axis]; }
  [[nodiscard]] Dim longest_chunk() const { return ceil_div(length(), chunks_); }

  [[nodiscard]] Value key_at(const Elements& row, const Value& at, int64_t lanes = 1) const {
    return order_key(type_.element, row.get(at, lanes), op_.descending);
  }

  void append(const Elements& row, const Value& at) {
    const Value place = found_.get();
    sorter_.items().keys.set(place, key_at(row, at));
    sorter_.items().indices.set(place, narrow_index(builder_, at));
    found_.set(place + 1);
  }

  void collect_listed(const Elements& row, const Elements& list, const Value& count) {
    builder_.loop(count, [&](const Value& at) { append(row, convert_unsigned(list.get(at), Base::i64)); });
  }

  void collect(const Elements& row, const Value& begin, const Value& end) {
    const Value groups = frame_.size(ceil_div(2 * op_.count, lanes_) * lanes_);
    const Value tiles = quotient(end - begin, word_lanes);
    builder_.when(
        op_.count == length() ? Value(0) : groups <= tiles * lanes_,
        [&] { collect_best(row, begin, end, tiles, groups); }, [&] { collect_all(row, begin, end); });
  }

  void collect_all(const Elements& row, const Value& begin, const Value& end) {
    for_each_stretch(builder_, begin, end, lanes_, [&](const Value& at, int64_t lanes) {
      const Value place = at - begin;
      const Value first = narrow_index(builder_, at);
      sorter_.items().keys.set(place, key_at(row, at, lanes));
      sorter_.items().indices.set(place, lanes == 1 ? first : first + builder_.iota({Base::i32, lanes}));
    });
    found_.set(end - begin);
  }

  /// A key that at least k do not exceed. Also fills in the minima of each tile, lane by lane.
  Value find_bound(const Elements& row, const Value& tiles, const Value& groups, const Elements& minima) {
    const Elements& best = sorter_.items().keys;
    const Value worst = builder_.as(greatest_key(type_.element), {storage_base(best.type()), lanes_});
    builder_.loop(0, groups, lanes_, [&](const Value& at) { best.set(at, worst); });
    const Variable group(builder_, {Base::i64}, 0);
    builder_.loop(tiles, [&](const Value& tile) {
      const Value least = fold_lanes(key_at(row, tile * word_lanes, word_lanes), lesser, lanes_);
      minima.set(tile * lanes_, least);
      const Value at = group.get();
      best.set(at, lesser(least, best.get(at, lanes_)));
      const Value next = at + lanes_;
      group.set(select(next < groups, next, 0));
    });
    const Elements sorted = sorter_.sort(groups).keys;
    return sorted.get(frame_.size(op_.count - 1));
  }

  void collect_best(const Elements& row, const Value& begin, const Value& end, const Value& tiles,
                    const Value& groups) {
    const ElementType key = key_type(type_.element);
    const Elements minima(frame_.scratch(floor_div(longest_chunk(), word_lanes) * lanes_, storage_base(key)), key);
    const Value bound = find_bound(row.from(begin), tiles, groups, minima);
    const Value below_bound = greater(bound, -greatest_key(type_.element)) - 1;
    const Variable limit(builder_, bound.type(), bound);
    for_each_stretch(builder_, begin, end, word_lanes, [&](const Value& at, int64_t lanes) {
      const auto take = [&] {
        const Value keys = key_at(row, at, lanes);
        for_each_set_lane(keys <= limit.get(), [&](const Value& lane) { append(row, at + lane); });
        // Once there are k, a later tie with the bound cannot win.
        limit.set(select(found_.get() < frame_.size(op_.count), bound, below_bound));
      };
      if (lanes == 1) return take();
      const Value least = minima.get(quotient(at - begin, word_lanes / lanes_), lanes_);
      builder_.when(any(least <= limit.get()), take);
    });
  }

  void write(const Elements& indices, const Elements& target) {
    for_each_stretch(builder_, 0, frame_.size(op_.count), lanes_, [&](const Value& at, int64_t lanes) {
      target.set(at, convert_unsigned(indices.get(at, lanes), storage_base(target.type())));
    });
  }

  Frame& frame_;
  Builder& builder_;
  int64_t lanes_;
  ir::TopK op_;
  const ir::Type& type_;
  Dim rows_;
  Dim chunks_;
  KeySorter sorter_;
  /// How many items the sorter has been given.
  Variable found_;
};

}  // namespace

void generate_top_k(Frame& frame, const CpuTarget& target) {
  const ir::Node& node = frame.node();
  if (node.result().type().element_count() == 0) return;
  const auto* sort = node.as<ir::Sort>();
  const ir::Type& type = node.operand(0).type();
  const ir::TopK op =
      sort != nullptr ? ir::TopK{type.rank() - 1, type.shape.back(), sort->descending} : *node.as<ir::TopK>();
  const auto select_in_rows = [&](const Dim& used) { TopKGenerator(frame, target.lanes, op).generate(used); };
  if (!fits_leaderboard(op.count)) {
    ONNXC_ASSERT(product(std::span(type.shape).subspan(op.axis + 1)) == 1);
    return select_in_rows(1);
  }
  const auto key_of = [&](const Value& elements) { return order_key(type.element, elements, op.descending); };
  const Ranking ranking{op.axis, op.count.value(), false, key_of, most_vectors_in_short_row * target.lanes};
  generate_leaderboards(frame, target.lanes, ranking, select_in_rows);
}

}  // namespace onnxc::backends::cpu
