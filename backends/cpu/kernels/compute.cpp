#include <algorithm>

#include "backends/cpu/kernels/borders.h"
#include "backends/cpu/kernels/generators.h"
#include "backends/cpu/kernels/schedule.h"
#include "backends/cpu/kernels/transposes.h"
#include "backends/cpu/kernels/windows.h"
#include "backends/kernel/formula_emitter.h"
#include "compiler/ir/positions.h"
#include "passes/analysis/loop_nest.h"
#include "passes/analysis/reductions.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;
using ir::Compute;
using ir::Expr;

/// Such as the colours of a pixel.
constexpr int64_t longest_unrolled_row = 4;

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
    if (schedule.interior || schedule.inner == Schedule::Inner::unrolled) return;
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
  void emit_loop(int64_t axis, const Value& first, const Value& end) {
    builder_.loop(first, end, 1,
                  [&](const Value& at) { emitter_.with_indices(axis, {at}, [&] { emit_loops(axis + 1); }); });
  }

  /// The axes before `axis` are bound.
  void emit_loops(int64_t axis) {
    if (axis + 1 == std::ssize(shape_)) keep_terms();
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

  void emit_vector(const Expr& element) {
    const auto store = [&] { emitter_.store(frame_.result(), emitter_.first_lane(schedule_.position), element); };
    if (schedule_.inner == Schedule::Inner::none) return store();
    keep_terms();
    emitter_.hoist(element);
    builder_.loop(frame_.size(shape_.back()), [&](const Value& at) { emitter_.with_indices(axis_ + 1, {at}, store); });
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
  Value chunk_;
};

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
  if (const std::optional<Neighbours> neighbours = find_neighbours(loops, target)) {
    either(neighbours->takes_any_extent ? 0 : is_less(loops.shape.end()[-2], std::ssize(neighbours->elements)),
           [&](const Dim& used) { generate_neighbours(frame, target, loops, *neighbours, used); });
  } else if (const std::optional<CrossLoads> cross = find_cross_loads(loops, target)) {
    either(is_less(min(loops.shape[cross->axis], loops.shape.back()), cross->side),
           [&](const Dim& used) { generate_in_squares(frame, loops, *cross, used); });
  } else {
    ComputeGenerator(frame, target, schedule).generate(1);
  }
  frame.launch().cycles = schedule.cycles;
}

}  // namespace onnxc::backends::cpu
