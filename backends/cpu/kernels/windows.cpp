#include "backends/cpu/kernels/windows.h"

#include <algorithm>

#include "backends/kernel/formula_emitter.h"
#include "backends/kernel/running_total.h"
#include "passes/analysis/interior.h"

// A task is one stretch of neighbours, through the last axis or a chunk of it. Their totals stay in registers, and each
// input is loaded once for all of them. A branch for each padded read would drive the totals out of their registers, so
// a table, which the task fills first, points at the run that is read or at a run of the padding's constant. With few
// channels that would take longer than the arithmetic, so tasks away from the borders do without the table.

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;
using ir::Expr;
using PaddedRead = Neighbours::PaddedRead;

/// Of the last axis in one task: more than the channels of most networks, and the rows of most images.
constexpr int64_t longest_chunk = 2048;

/// With more vectors in a run, the table costs too little to be worth a second copy of the code.
constexpr int64_t most_vectors_without_table = 4;

/// Numbers that are not negative if all padded reads of a task exist. Nothing if that is not worth a test.
std::optional<std::vector<Dim>> slacks_of(const Neighbours& neighbours, const Shape& shape, int64_t lanes) {
  if (neighbours.padded_reads.empty() || shape.back().range().max > most_vectors_without_table * lanes)
    return std::nullopt;
  const Expr& sample = neighbours.padded_reads[0].choice;
  Expr all = Expr::constant(ElementType::boolean, 1);
  for (const PaddedRead& read : neighbours.padded_reads) all = all && read.choice.argument(0);
  const passes::Interior interior =
      passes::find_interior(select(all, sample.argument(1), sample.argument(2)), std::ssize(shape) - 1);
  return interior.element == sample.argument(1) ? std::optional(interior.slacks) : std::nullopt;
}

class NeighbourGenerator {
 public:
  NeighbourGenerator(Frame& frame, const CpuTarget& target, const ir::Compute& loops, const Neighbours& neighbours)
      : frame_(frame),
        builder_(frame.builder()),
        emitter_(frame, target.lanes),
        shape_(loops.shape),
        neighbours_(neighbours),
        reads_(neighbours.padded_reads),
        last_(std::ssize(shape_) - 1),
        count_(std::ssize(neighbours.elements)),
        slacks_(slacks_of(neighbours, shape_, target.lanes)) {}

  void generate(const Dim& used) {
    const bool is_chunked = shape_.back().range().max > longest_chunk;
    Shape tasks = shape_;
    tasks[last_ - 1] = ceil_div(tasks[last_ - 1], count_);
    tasks.back() = is_chunked ? ceil_div(shape_.back(), longest_chunk) : 1;
    frame_.launch().tasks = frame_.launch().tasks + used * product(tasks);
    allocate_scratch();
    frame_.for_each_task([&](const Value& task) {
      Values index = frame_.unflatten(task, tasks);
      const Value length = frame_.size(shape_.back());
      start_ = index.back() * longest_chunk;
      const Value in_chunk = is_chunked ? lesser(length - start_, longest_chunk) : length;
      index.pop_back();
      // The last stretch ends with its axis, and stores only what is new.
      const Dim& extent = shape_[last_ - 1];
      const Value nominal = index.back() * count_;
      const bool divides = mod(extent, count_) == 0;
      index.back() = divides ? nominal : lesser(nominal, frame_.size(max(extent - count_, 0)));
      repeated_ = divides ? 0 : nominal - index.back();
      emitter_.with_indices(0, index, [&] {
        builder_.when(
            is_away_from_borders(), [&] { emit_stretch(in_chunk, false); },
            [&] {
              if (!reads_.empty()) fill_table();
              emit_stretch(in_chunk, true);
            });
      });
    });
  }

 private:
  /// The elements of the neighbours' axis that there are at least.
  Value present() {
    const Dim& extent = shape_[last_ - 1];
    return neighbours_.takes_any_extent && extent.range().min < count_ ? frame_.size(extent) : count_;
  }

  Value is_away_from_borders() {
    if (!slacks_) return 0;
    Value least = present() - count_;
    for (const Dim& slack : slacks_.value()) least = lesser(least, emitter_.first_lane(slack));
    return 0 <= least;
  }

  void emit_stretch(const Value& length, bool uses_table) {
    const Dim position = flatten_index(indices_over(shape_), shape_);
    emitter_.for_each_vector(last_, start_, length, shape_.back(), neighbours_.width, [&](const Value& at) {
      reduce(at, uses_table);
      const Value first = emitter_.first_lane(position);
      for (int64_t k = 0; k < count_; ++k) {
        const auto store = [&] {
          emitter_.store(frame_.result(), first + k * frame_.size(shape_.back()), neighbours_.elements[k]);
        };
        builder_.when(select(k < present(), repeated_, count_) <= k, [&] { emitter_.with_indices(0, {}, store); });
      }
    });
  }

  void allocate_scratch() {
    if (reads_.empty()) return;
    Dim rows = 1;
    for (const Expr& reduction : neighbours_.outer_reductions) rows = rows * reduction.extent();
    table_ = frame_.scratch(rows * std::ssize(reads_), Base::pointer);
    const Dim length = min(shape_.back(), longest_chunk);
    padding_ = frame_.scratch(length);
    emitter_.for_each_vector(last_, length, neighbours_.width,
                             [&](const Value& at) { emitter_.store(padding_, at, reads_[0].choice.argument(2)); });
  }

  /// Runs through `reductions`, and gives `body` the number of the step.
  void for_each_row(std::span<const Expr> reductions, const Value& outer, const std::function<void(Value)>& body) {
    if (reductions.empty()) return emitter_.with_indices(0, {}, [&] { body(outer); });
    const int64_t extent = reductions.front().extent().value();
    builder_.loop(extent, [&](const Value& at) {
      emitter_.with_indices(reductions.front().bound_index(), {at},
                            [&] { for_each_row(reductions.subspan(1), outer * extent + at, body); });
    });
  }

  Value entry(const Value& row, int64_t k) { return offset(table_, row * std::ssize(reads_) + k, Base::pointer); }

  void fill_table() {
    emitter_.with_indices(last_, {start_}, [&] {
      for_each_row(neighbours_.outer_reductions, 0, [&](const Value& row) {
        for (int64_t k = 0; k < std::ssize(reads_); ++k) {
          const Expr& load = reads_[k].choice.argument(1);
          const Value run = offset(frame_.operand(load.operand()), emitter_.emit(load.argument(0)));
          const Value needed = select(reads_[k].first_reader < present(), run, padding_);
          builder_.store(entry(row, k), select(emitter_.emit(reads_[k].choice.argument(0)), needed, padding_));
        }
      });
    });
  }

  /// Gives the windows their values for the lanes from `at` on.
  void reduce(const Value& at, bool uses_table) {
    const Expr& window = neighbours_.windows[0];
    const Type vector{Base::f32, emitter_.lanes()};
    std::vector<Variable> totals;
    for (int64_t k = 0; k < count_; ++k) totals.emplace_back(builder_, vector, empty_total(builder_, window));
    const Value in_run = at - start_;
    for_each_row(neighbours_.outer_reductions, 0, [&](const Value& row) {
      std::vector<bool> loaded(reads_.size());
      for (const auto& [neighbour, term] : neighbours_.steps) {
        for_each_part(term, [&](const Expr& part) {
          const int64_t k = std::ranges::find(reads_, part, &PaddedRead::choice) - reads_.begin();
          if (k == std::ssize(reads_) || loaded[k]) return;
          loaded[k] = true;
          if (!uses_table) return emitter_.define(part, emitter_.emit(part.argument(1)));
          const Value run = builder_.load({Base::pointer}, entry(row, k));
          emitter_.define(part, builder_.load(vector, offset(run, in_run), emitter_.mask()));
        });
        totals[neighbour].set(add_term(emitter_, window, totals[neighbour].get(), term));
      }
    });
    for (int64_t k = 0; k < count_; ++k) emitter_.define(neighbours_.windows[k], totals[k].get());
  }

  Frame& frame_;
  Builder& builder_;
  FormulaEmitter emitter_;
  const Shape& shape_;
  const Neighbours& neighbours_;
  const std::vector<PaddedRead>& reads_;
  int64_t last_;
  int64_t count_;
  std::optional<std::vector<Dim>> slacks_;
  Value table_;
  Value padding_;
  /// Of the current task: where it starts on the last axis, and how many of its neighbours the task before has done.
  Value start_;
  Value repeated_;
};

}  // namespace

void generate_neighbours(Frame& frame, const CpuTarget& target, const ir::Compute& loops, const Neighbours& neighbours,
                         const Dim& used) {
  NeighbourGenerator(frame, target, loops, neighbours).generate(used);
}

}  // namespace onnxc::backends::cpu
