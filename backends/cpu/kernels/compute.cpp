#include <algorithm>

#include "backends/cpu/kernels/borders.h"
#include "backends/cpu/kernels/generators.h"
#include "backends/cpu/kernels/line_buffers.h"
#include "backends/cpu/kernels/schedule.h"
#include "backends/cpu/kernels/transposes.h"
#include "backends/cpu/kernels/windows.h"
#include "backends/kernel/elements.h"
#include "backends/kernel/formula_emitter.h"
#include "backends/kernel/running_total.h"
#include "compiler/ir/positions.h"
#include "passes/analysis/loop_nest.h"
#include "passes/analysis/reductions.h"
#include "passes/analysis/windows.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;
using ir::Compute;
using ir::Expr;

/// As for a concatenation. A formula of little arithmetic takes as long as a copy, and is worth as many threads.
constexpr int64_t copied_bytes_per_cycle = 8;
/// Such as the colours of a pixel.
constexpr int64_t longest_unrolled_row = 4;
/// A row of this length has enough work to hide the latency of its reductions.
constexpr int64_t long_row = 128;
/// Shorter rows that go in step stay in the first-level cache.
constexpr int64_t most_rows_in_step = 32;
constexpr int64_t elements_in_step = 2048;
/// As the longest transform of Winograd's method has.
constexpr int64_t most_unrolled_tile_steps = 8;

/// A formula that only moves narrow floats moves their bits, rather than widen each and round it again.
Expr in_bits(const Expr& element) {
  const ElementType type = element.type();
  if (!is_narrow_float(type) || bit_width(type) < 8) return element;
  bool only_moves = true;
  for_each_part(element, [&](const Expr& part) {
    const bool is_leaf = part.kind() == Expr::Kind::load || part.kind() == Expr::Kind::constant;
    const bool has_type = part.type() == type || std::ranges::count(part.arguments(), type, &Expr::type) > 0;
    only_moves = only_moves && (!has_type || is_leaf || part.is(ir::ScalarOp::select));
  });
  if (!only_moves) return element;
  const ElementType bits = bit_width(type) == 8 ? ElementType::u8 : ElementType::u16;
  return transform(element, [&](const Expr& part) -> std::optional<Expr> {
    if (part.type() != type) return std::nullopt;
    return part.kind() == Expr::Kind::load ? Expr::load(part.operand(), bits, part.argument(0))
                                           : Expr::constant(Scalar::from_bits(bits, part.value().bits()));
  });
}

class ComputeGenerator {
 public:
  ComputeGenerator(Frame& frame, const CpuTarget& target, const Schedule& schedule)
      : frame_(frame),
        builder_(frame.builder()),
        emitter_(frame, target.lanes),
        schedule_(schedule),
        shape_(schedule.loops.shape),
        axis_(schedule.vector_axis),
        element_(schedule.loops.element) {
    const bool has_plain_loops = schedule.inner == Schedule::Inner::none || schedule.inner == Schedule::Inner::loop;
    if (schedule.interior || !has_plain_loops) return;
    if (schedule.inner == Schedule::Inner::none) find_row_totals();
    const std::optional<passes::ReusedTerms> reused = passes::find_reused_terms(schedule.loops);
    if (!reused || reused->axis + 1 != std::ssize(shape_) || reused->term.type() != element_.type() ||
        is_narrow_float(element_.type())) {
      return;
    }
    // The terms wait in the result, each in the place of the element that needs it.
    const int64_t result = emitter_.set_extra_operand(frame.result());
    element_ = passes::replaced(element_, reused->term, Expr::load(result, element_.type(), schedule.position));
    kept_sum_ = reused->sum;
  }

  void generate(const Dim& used) {
    const int64_t grouped = schedule_.task_axes - 1;
    Shape tasks(shape_.begin(), shape_.begin() + schedule_.task_axes);
    if (grouped >= 0) tasks.back() = ceil_div(tasks.back(), schedule_.group);
    tasks.push_back(schedule_.chunk == 0 ? 1 : ceil_div(shape_[axis_], schedule_.chunk));
    const Dim has_elements = min(product(std::span(shape_).subspan(schedule_.task_axes)), 1);
    frame_.launch().tasks = frame_.launch().tasks + used * product(tasks) * has_elements;
    frame_.for_each_task([&](const Value& task) {
      Values index = frame_.unflatten(task, tasks);
      chunk_ = tasks.back() == 1 ? 0 : index.back();
      if (grouped < 0) return emitter_.with_indices(0, {}, [&] { emit_loops(0); });
      const Value first = index[grouped] * frame_.size(schedule_.group);
      index.resize(grouped);
      emitter_.with_indices(0, index, [&] {
        if (schedule_.group == 1) return emitter_.with_indices(grouped, {first}, [&] { emit_loops(grouped + 1); });
        emit_loop(grouped, first, lesser(first + frame_.size(schedule_.group), frame_.size(shape_[grouped])));
      });
    });
  }

 private:
  void find_row_totals() {
    if (axis_ == 0 || shape_[axis_].range().min >= long_row) return;
    for (const Expr& reduction : passes::standalone_reductions(element_)) {
      if (reduction.depends_on(axis_ - 1) && !reduction.depends_on(axis_) && reduction.type() != ElementType::boolean)
        row_totals_.emplace_back(reduction, frame_.scratch(most_rows_in_step, register_base(reduction.type())));
    }
  }

  /// In a softmax or a norm, each step of a short row waits for the one before. Several rows take each step in turn, so
  /// that the CPU can overlap them.
  void emit_rows_in_step(const Value& first, const Value& end) {
    const Value rows = frame_.size(max(min(floor_div(elements_in_step, max(shape_[axis_], 1)), most_rows_in_step), 1));
    builder_.loop(first, end, rows, [&](const Value& top) {
      for (size_t step = 0; step <= row_totals_.size(); ++step) {
        builder_.loop(top, lesser(top + rows, end), 1, [&](const Value& row) {
          emitter_.with_indices(axis_ - 1, {row}, [&] { emit_step(step, row - top); });
        });
      }
    });
  }

  void emit_step(size_t step, const Value& slot) {
    const auto place_of = [&](size_t k) {
      return offset(row_totals_[k].second, slot, register_base(row_totals_[k].first.type()));
    };
    for (size_t k = 0; k < step; ++k)
      emitter_.define(row_totals_[k].first, builder_.load({register_base(row_totals_[k].first.type())}, place_of(k)));
    if (step == row_totals_.size()) return emit_loops(axis_);
    const Expr& reduction = row_totals_[step].first;
    if (reduction == kept_sum_) {
      keep_terms();
      has_kept_terms_ = true;
    }
    builder_.store(place_of(step), emitter_.emit(reduction));
  }

  void emit_loop(int64_t axis, const Value& first, const Value& end) {
    if (axis + 1 == axis_ && !row_totals_.empty()) return emit_rows_in_step(first, end);
    builder_.loop(first, end, 1,
                  [&](const Value& at) { emitter_.with_indices(axis, {at}, [&] { emit_loops(axis + 1); }); });
  }

  /// The axes before `axis` are bound.
  void emit_loops(int64_t axis) {
    if (axis + 1 == std::ssize(shape_) && !has_kept_terms_) keep_terms();
    emitter_.hoist(element_);
    const Value size = frame_.size(shape_[axis]);
    if (axis < axis_) return emit_loop(axis, 0, size);
    const Value start = chunk_ * schedule_.chunk;
    const Stretch row{start, schedule_.chunk == 0 ? size : lesser(size - start, schedule_.chunk), shape_[axis]};
    if (!schedule_.interior) return emit_stretch(element_, row, schedule_.width);
    const Expr& inside = schedule_.interior->element;
    split_at_borders(
        builder_, emitter_, *schedule_.interior, row, schedule_.border_width,
        [&](const Stretch& stretch) { emit_stretch(inside, stretch, schedule_.width); },
        [&](const Stretch& stretch) { emit_stretch(element_, stretch, schedule_.border_width); });
  }

  /// Requires that all axes but the innermost are bound.
  void keep_terms() {
    if (kept_sum_.empty()) return;
    const Dim step = Dim::index(kept_sum_.bound_index(), kept_sum_.extent());
    emitter_.emit_keeping_terms(kept_sum_, frame_.result(),
                                substitute(schedule_.position, ir::index_to(std::ssize(shape_) - 1, step)));
  }

  void emit_stretch(const Expr& element, const Stretch& stretch, int64_t width) {
    emitter_.with_indices(0, {}, [&] {
      if (schedule_.inner == Schedule::Inner::unrolled) return emit_short_rows(element, stretch, width);
      emitter_.hoist(element);
      const std::optional<int64_t> count = stretch.count.known();
      if (width == 1 && count && *count <= longest_unrolled_row &&
          passes::formula_size(element) <= largest_repeated_formula) {
        for (int64_t k = 0; k < *count; ++k)
          emitter_.with_indices(axis_, {stretch.first + k}, [&] { emit_vector(element); });
        return;
      }
      emitter_.for_each_vector(axis_, stretch.first, stretch.count, stretch.extent, width,
                               [&](const Value& /*at*/) { emit_vector(element); });
    });
  }

  void emit_vector(const Expr& given) {
    // A masked load of kept terms would overlap the masked store of the row before, and wait for it.
    const Expr& element = has_kept_terms_ && emitter_.mask() ? schedule_.loops.element : given;
    const auto store = [&] { emitter_.store(frame_.result(), emitter_.first_lane(schedule_.position), element); };
    if (schedule_.inner == Schedule::Inner::none) return store();
    keep_terms();
    emitter_.hoist(element);
    if (schedule_.inner == Schedule::Inner::tile) return emit_tile(element, store);
    builder_.loop(frame_.size(shape_.back()), [&](const Value& at) { emitter_.with_indices(axis_ + 1, {at}, store); });
  }

  void emit_tile(const Expr& element, const FormulaEmitter::Body& store) {
    const std::vector<Expr> window = passes::window_of(element);
    const Value length = emitter_.first_lane(schedule_.tile_length);
    const Values totals = window.empty() ? Values() : totals_of_tile(window.front(), length);
    for (int64_t k = 0; k < shape_.back().value(); ++k) {
      builder_.when(k == 0 ? 1 : k < length, [&] {
        emitter_.with_indices(axis_ + 1, {k}, [&] {
          if (!window.empty()) emitter_.define(window.front(), totals[k]);
          store();
        });
      });
    }
  }

  /// The rows of the tile beyond its `length` repeat the last.
  Values totals_of_tile(const Expr& reduction, const Value& length) {
    const Expr& term = reduction.argument(0);
    const Type type{register_base(reduction.type()), emitter_.lanes()};
    std::vector<Variable> running;
    for (int64_t k = 0; k < shape_.back().value(); ++k)
      running.emplace_back(builder_, type, empty_total(builder_, reduction));
    const auto step = [&](const Value& at) {
      emitter_.with_indices(reduction.bound_index(), {at}, [&] {
        emitter_.hoist(term);
        for (int64_t k = 0; k < std::ssize(running); ++k) {
          emitter_.with_indices(axis_ + 1, {lesser(k, length - 1)},
                                [&] { running[k].set(add_term(emitter_, reduction, running[k].get(), term)); });
        }
      });
    };
    const int64_t steps = reduction.extent().value();
    if (steps > most_unrolled_tile_steps) builder_.loop(steps, step);
    for (int64_t at = 0; at < steps && steps <= most_unrolled_tile_steps; ++at) step(at);
    Values totals;
    for (const Variable& total : running) totals.push_back(total.get());
    return totals;
  }

  /// Rows that do not fill a vector go one by one.
  void emit_short_rows(const Expr& element, const Stretch& stretch, int64_t width) {
    std::vector<Expr> places;
    for (int64_t place = 0; place < shape_.back().value(); ++place)
      emitter_.hoist(places.emplace_back(substitute(element, ir::index_to(axis_ + 1, place))));
    const Dim start = substitute(schedule_.position, ir::index_to(axis_ + 1, 0));
    const auto rows = [&](const Value& first, const Value& end, int64_t lanes) {
      builder_.loop(stretch.first + first, stretch.first + end, lanes, [&](const Value& at) {
        emitter_.with_vector(axis_, at, lanes, {},
                             [&] { emitter_.store_interleaved(frame_.result(), emitter_.first_lane(start), places); });
      });
    };
    const Value whole = stretch.count - remainder(stretch.count, width);
    rows(0, whole, width);
    if (mod(stretch.extent, width) != 0) rows(whole, stretch.count, 1);
  }

  Frame& frame_;
  Builder& builder_;
  FormulaEmitter emitter_;
  const Schedule& schedule_;
  const Shape& shape_;
  int64_t axis_;
  Expr element_;
  /// The sum whose terms the element reads back from the result, if there is one.
  Expr kept_sum_;
  bool has_kept_terms_ = false;
  /// The reductions that the elements of a row share, inner ones first, and where those of several rows wait.
  std::vector<std::pair<Expr, Value>> row_totals_;
  Value chunk_;
};

/// With a first axis of one element, unless `loops` has two already.
Compute with_rows(const Compute& loops) {
  if (loops.shape.size() > 1) return loops;
  const Shape shape{1, loops.shape[0]};
  return {shape, at_index(loops.element, std::vector{Dim::index(1, shape[1])})};
}

}  // namespace

void generate_compute(Frame& frame, const CpuTarget& target) {
  Compute loops = passes::simplest_loops(passes::in_bytes(*frame.node().as<Compute>()));
  if (product(loops.shape) == 0) return;
  loops.element = in_bits(loops.element);
  const Schedule schedule = choose_schedule(loops, target);
  // A special form runs if its axes are long enough, which may be known only at run time.
  const auto either = [&](const Dim& too_short, const std::function<void(const Dim&)>& special) {
    frame.builder().when(
        equal(frame.size(too_short), 0), [&] { special(1 - too_short); },
        [&] { ComputeGenerator(frame, target, schedule).generate(too_short); });
  };
  const Compute rows = with_rows(loops);
  if (const std::optional<SlidingWindow> sliding = find_sliding_window(rows)) {
    generate_with_line_buffers(frame, target, rows, *sliding);
  } else if (const std::optional<Neighbours> neighbours = find_neighbours(loops, target)) {
    either(neighbours->takes_any_extent ? 0 : is_less(loops.shape.end()[-2], std::ssize(neighbours->elements)),
           [&](const Dim& used) { generate_neighbours(frame, target, loops, *neighbours, used); });
  } else if (const std::optional<CrossLoads> cross = find_cross_loads(loops, target)) {
    either(is_less(min(cross->loops.shape[cross->axis], cross->loops.shape.back()), cross->side),
           [&](const Dim& used) { generate_in_squares(frame, *cross, used); });
  } else {
    ComputeGenerator(frame, target, schedule).generate(1);
  }
  frame.launch().cycles = max(schedule.cycles, ceil_div(frame.node().result().type().bytes(), copied_bytes_per_cycle));
}

}  // namespace onnxc::backends::cpu
