// Each lane follows one line along the axis, and keeps its best elements in order by insertion, without a branch.
//
// Along an outer axis, neighbouring lines are neighbours in memory. A task has a strip of them, and takes a few steps
// at a time across the whole strip, so that it reads long runs. Short rows along the last axis get into the lanes by
// transposing squares in registers.

#include "backends/cpu/kernels/leaderboards.h"

#include <algorithm>
#include <bit>

#include "backends/cpu/kernels/vector_loops.h"
#include "backends/kernel/order_keys.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;

/// A page of float32, which is as far as the hardware prefetches.
constexpr int64_t widest_strip = 1024;
/// These many streams still fit the ways of the first-level cache, if all fall into the same sets.
constexpr int64_t steps_per_sweep = 8;
constexpr int64_t cycles_per_place = 3;

class LeaderboardGenerator {
 public:
  LeaderboardGenerator(Frame& frame, const Ranking& ranking)
      : frame_(frame),
        builder_(frame.builder()),
        ranking_(ranking),
        type_(frame.node().operand(0).type()),
        source_(operand_elements(frame, 0)),
        result_(frame.result(), ElementType::i64),
        outer_(product(std::span(type_.shape).first(ranking.axis))),
        inner_(product(std::span(type_.shape).subspan(ranking.axis + 1))) {}

  [[nodiscard]] const Dim& length() const { return type_.shape[ranking_.axis]; }
  [[nodiscard]] const Dim& inner() const { return inner_; }

  /// There must be at least `lanes` columns.
  void search_columns(int64_t lanes, const Dim& used) {
    const Dim vectors = floor_div(inner_, lanes);
    const Dim sharers = ceil_div(thread_count(), max(outer_, 1));
    const Dim strips = min(vectors, max(ceil_div(vectors, widest_strip / lanes), sharers));
    add_tasks(outer_ * strips, lanes, used);
    const ElementType key = key_type(type_.element);
    const int64_t kept = (widest_strip + lanes) * ranking_.places;
    const Boards boards{{frame_.scratch(kept, storage_base(key)), key},
                        {frame_.scratch(kept, Base::i32), ElementType::i32}};
    const Value count = frame_.size(strips);
    frame_.for_each_task([&](const Value& task) {
      const auto start_of = [&](const Value& strip) { return quotient(strip * frame_.size(vectors), count) * lanes; };
      const Value strip = remainder(task, count);
      const Value begin = start_of(strip);
      const Value next = start_of(strip + 1);
      const Value end = select(strip + 1 < count, next, frame_.size(inner_));
      search_strip(quotient(task, count), begin, end, lanes, boards);
    });
  }

  void search_short_rows(int64_t side, const Dim& used) {
    add_tasks(ceil_div(outer_, side), side, used);
    const Value rows = frame_.size(outer_);
    const Value size = frame_.size(length());
    frame_.for_each_task([&](const Value& task) {
      const Value first = task * side;
      // The last square of a row reaches into the rows after it, which must exist.
      const Value reach = (first + (side - 1)) * size + frame_.size(ceil_div(length(), side) * side);
      const Value has_all_rows = first + side <= rows;
      const auto one_by_one = [&] {
        builder_.loop(first, lesser(first + side, rows), 1, [&](const Value& row) {
          const Leaderboard board(frame_, ranking_, 1);
          board.offer(0, size, [&](const Value& step) { return source_.get(row * size + step); });
          write(board, row * ranking_.places, 1);
        });
      };
      builder_.when(has_all_rows & (reach <= rows * size), [&] { search_squares(first, side); }, one_by_one);
    });
  }

 private:
  /// Where the leaderboards of a strip wait between sweeps.
  struct Boards {
    Elements keys;
    Elements steps;
  };

  void add_tasks(const Dim& tasks, int64_t lanes, const Dim& used) {
    KernelLaunch& launch = frame_.launch();
    launch.tasks = launch.tasks + used * tasks;
    launch.cycles =
        launch.cycles + used * ceil_div(type_.element_count(), lanes) * (ranking_.places + 1) * cycles_per_place;
  }

  void write(const Leaderboard& board, const Value& first, const Value& pitch) const {
    for (int64_t place = 0; place < ranking_.places; ++place)
      result_.from(first + pitch * place).set(0, convert_unsigned(board.steps(place), Base::i64));
  }

  /// A last vector overlaps the one before it.
  void search_strip(const Value& outer, const Value& begin, const Value& end, int64_t lanes, const Boards& boards) {
    const Value pitch = frame_.size(inner_);
    const Value size = frame_.size(length());
    builder_.loop(0, frame_.size(max(length(), 1)), steps_per_sweep, [&](const Value& first_step) {
      const Value end_step = lesser(first_step + steps_per_sweep, size);
      builder_.loop(begin, end, lanes, [&](const Value& column) {
        const Value first = lesser(column, end - lanes);
        const Elements columns = source_.from(outer * size * pitch + first);
        const Elements keys = boards.keys.from((column - begin) * ranking_.places);
        const Elements steps = boards.steps.from((column - begin) * ranking_.places);
        const Leaderboard board(frame_, ranking_, lanes);
        builder_.when(0 < first_step, [&] { board.restore(keys, steps); });
        board.offer(first_step, end_step, [&](const Value& step) { return columns.get(step * pitch, lanes); });
        builder_.when(
            end_step < size, [&] { board.save(keys, steps); },
            [&] { write(board, outer * ranking_.places * pitch + first, pitch); });
      });
    });
  }

  void search_squares(const Value& first_row, int64_t side) {
    const Value size = frame_.size(length());
    const Elements columns(frame_.scratch(side * side, storage_base(type_.element)), type_.element);
    const Leaderboard board(frame_, ranking_, side);
    builder_.loop(0, size, side, [&](const Value& first_step) {
      const Elements corner = source_.from(first_row * size + first_step);
      Values square;
      for (int64_t row = 0; row < side; ++row) square.push_back(corner.get(size * row, side));
      square = transposed(square);
      for (int64_t k = 0; k < std::min(side, length().range().max); ++k) columns.set(k * side, square[k]);
      board.offer(first_step, lesser(first_step + side, size),
                  [&](const Value& step) { return columns.get((step - first_step) * side, side); });
    });
    if (ranking_.places == 1) return write(board, first_row, 1);
    const Elements winners(frame_.scratch(ranking_.places * side, Base::i32), ElementType::i32);
    for (int64_t place = 0; place < ranking_.places; ++place) winners.set(place * side, board.steps(place));
    builder_.loop(side, [&](const Value& row) {
      const Elements own = result_.from((first_row + row) * ranking_.places);
      for (int64_t place = 0; place < ranking_.places; ++place)
        own.set(place, convert_unsigned(winners.get(row + place * side), Base::i64));
    });
  }

  Frame& frame_;
  Builder& builder_;
  const Ranking& ranking_;
  const ir::Type& type_;
  Elements source_;
  Elements result_;
  Dim outer_;
  Dim inner_;
};

}  // namespace

Leaderboard::Leaderboard(Frame& frame, const Ranking& ranking, int64_t lanes)
    : builder_(frame.builder()), ranking_(ranking), lanes_(lanes) {
  const ElementType type = frame.node().operand(0).element();
  for (int64_t place = 0; place < ranking.places; ++place) {
    keys_.emplace_back(builder_, Type{storage_base(key_type(type)), lanes}, greatest_key(type));
    steps_.emplace_back(builder_, Type{Base::i32, lanes}, 0);
  }
}

// The greatest key beats no empty place, so the first steps must take theirs anyway. One place starts with step 0.
void Leaderboard::offer(const Value& begin, const Value& end,
                        const std::function<Value(const Value&)>& elements_at) const {
  const Value filled = ranking_.places == 1 ? begin : greater(begin, lesser(end, ranking_.places));
  if (ranking_.places > 1)
    builder_.loop(begin, filled, 1, [&](const Value& step) { offer(elements_at(step), step, true); });
  builder_.loop(filled, end, 1, [&](const Value& step) { offer(elements_at(step), step); });
}

// From the last place up, each takes the one above it, or the newcomer, or stays.
void Leaderboard::offer(const Value& elements, const Value& step, bool may_have_room) const {
  const Value key = ranking_.key_of(elements);
  const Value number = narrow_index(builder_, step);
  const auto beats = [&](int64_t place) {
    const Value rival = keys(place);
    const Value wins = ranking_.prefers_last ? key <= rival : key < rival;
    return may_have_room ? wins | (number <= place) : wins;
  };
  Value wins = beats(ranking_.places - 1);
  for (int64_t place = ranking_.places - 1; place > 0; --place) {
    const Value goes_on = beats(place - 1);
    const Value entering = select(goes_on, steps(place - 1), number);
    const Value entering_key = greater(key, keys(place - 1));
    keys_[place].set(lesser(entering_key, keys(place)));
    steps_[place].set(select(wins, entering, steps(place)));
    wins = goes_on;
  }
  keys_[0].set(lesser(key, keys(0)));
  steps_[0].set(select(wins, number, steps(0)));
}

void Leaderboard::save(const Elements& keys, const Elements& steps) const {
  for (int64_t place = 0; place < ranking_.places; ++place) {
    keys.set(place * lanes_, keys_[place].get());
    steps.set(place * lanes_, steps_[place].get());
  }
}

void Leaderboard::restore(const Elements& keys, const Elements& steps) const {
  for (int64_t place = 0; place < ranking_.places; ++place) {
    keys_[place].set(keys.get(place * lanes_, lanes_));
    steps_[place].set(steps.get(place * lanes_, lanes_));
  }
}

void generate_leaderboards(Frame& frame, int64_t lanes, const Ranking& ranking,
                           const std::function<void(const Dim&)>& search_long_rows) {
  if (frame.node().result().type().element_count() == 0) return;
  LeaderboardGenerator generator(frame, ranking);
  require_narrow_indices(frame, generator.length());
  const int64_t key_lanes = lanes * 32 / bit_width(key_type(frame.node().operand(0).element()));
  const auto column_lanes =
      std::min(key_lanes, static_cast<int64_t>(std::bit_floor<uint64_t>(generator.inner().range().max | 1)));
  using Form = std::function<void(const Dim&)>;
  const auto either = [&](const Dim& used, const Dim& condition, const Form& first, const Form& second) {
    frame.builder().when(
        equal(frame.size(condition), 1), [&] { first(used * condition); }, [&] { second(used * (1 - condition)); });
  };
  const auto search_rows = [&](const Dim& used) {
    either(used, is_less(ranking.longest_short_row, generator.length()), search_long_rows,
           [&](const Dim& is_short) { generator.search_short_rows(key_lanes, is_short); });
  };
  const auto search_columns = [&](const Dim& used) {
    either(
        used, is_less(generator.inner(), column_lanes),
        [&](const Dim& is_narrow) { generator.search_columns(1, is_narrow); },
        [&](const Dim& is_wide) { generator.search_columns(column_lanes, is_wide); });
  };
  either(1, is_equal(generator.inner(), 1), search_rows, search_columns);
}

}  // namespace onnxc::backends::cpu
