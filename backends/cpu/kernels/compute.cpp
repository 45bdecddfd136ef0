#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cpu/kernels/generators.h"
#include "backends/cpu/kernels/transposes.h"
#include "backends/cpu/kernels/windows.h"
#include "backends/kernel/formula_emitter.h"
#include "compiler/ir/positions.h"
#include "passes/analysis/loop_nest.h"
#include "passes/analysis/open_sizes.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;
using ir::Compute;
using ir::Expr;

/// A long row is cut into tasks of about this cost, in the units of formula_cost.
constexpr double task_cost = 16384;
/// A larger formula has enough independent work in one vector, and would only compile slower with two.
constexpr int64_t largest_doubled_formula = 40;
/// Such as the colours of a pixel.
constexpr int64_t longest_unrolled_row = 4;

int64_t scattered_loads(const Expr& expr, int64_t index) {
  int64_t count = 0;
  for_each_part(expr, [&](const Expr& part) {
    if (part.kind() == Expr::Kind::load && !is_contiguous(part.argument(0), index)) ++count;
  });
  return count;
}

struct Schedule {
  /// The leading axes that are spread over tasks. The others are loops in a task.
  int64_t task_axes = 0;
  /// Lanes along the last axis; 1 leaves the vectors to the reductions.
  int64_t width = 1;
  /// Elements of the last axis in one task, or 0 for all.
  int64_t chunk = 0;
};

Schedule choose_schedule(const Compute& loops, const CpuTarget& target, double element_cost) {
  const int64_t last = std::ssize(loops.shape) - 1;
  Schedule schedule{.task_axes = last};
  bool shared_reduction = false;
  bool own_reduction = false;
  bool better_along_reduction = false;
  for_each_part(loops.element, [&](const Expr& part) {
    if (part.kind() != Expr::Kind::reduce) return;
    if ((part.index_mask() & index_bit(last)) != 0) {
      own_reduction = true;
      better_along_reduction |= part.reduction_depth() == 1 && part.extent().range().max >= target.lanes &&
                                scattered_loads(part, part.bound_index()) < scattered_loads(part, last);
    } else if (part.index_mask() >> last == 0) {
      // All the elements that share a reduction belong to one task.
      shared_reduction = true;
      schedule.task_axes = std::min<int64_t>(schedule.task_axes, std::bit_width(part.index_mask()));
    }
  });
  const Dim& extent = loops.shape.back();
  const bool short_gathers = extent.range().max < target.lanes && scattered_loads(loops.element, last) > 0;
  if (better_along_reduction || short_gathers || extent == 1) {
    schedule.width = 1;
  } else if (scattered_loads(loops.element, last) > 0) {
    schedule.width = target.lanes;
  } else if (own_reduction) {
    schedule.width = 4 * target.lanes;
  } else {
    schedule.width = passes::formula_size(loops.element) <= largest_doubled_formula ? 2 * target.lanes : target.lanes;
  }
  const auto vectors = static_cast<int64_t>(std::ceil(task_cost / element_cost / static_cast<double>(schedule.width)));
  if (!shared_reduction && extent.range().max > vectors * schedule.width) schedule.chunk = vectors * schedule.width;
  // Short rows share a task, which finds its indices once.
  while (schedule.chunk == 0 && schedule.task_axes > 0) {
    const Dim elements = product(std::span(loops.shape).subspan(schedule.task_axes - 1));
    if (static_cast<double>(elements.range().max) * element_cost > task_cost) break;
    --schedule.task_axes;
  }
  return schedule;
}

class ComputeGenerator {
 public:
  ComputeGenerator(Frame& frame, const CpuTarget& target, Compute loops, const Schedule& schedule)
      : frame_(frame), emitter_(frame, target.lanes), loops_(std::move(loops)), schedule_(schedule) {}

  void generate(const Dim& used) {
    const Dim chunks = schedule_.chunk == 0 ? 1 : ceil_div(extent(), schedule_.chunk);
    const auto outer = std::span(loops_.shape).first(schedule_.task_axes);
    frame_.launch().tasks = frame_.launch().tasks + used * product(outer) * chunks *
                                                        min(product(std::span(loops_.shape).subspan(outer.size())), 1);
    frame_.for_each_task([&](const Value& task) {
      chunk_ = remainder(task, frame_.size(chunks));
      const Value position = quotient(task, frame_.size(chunks));
      emitter_.with_indices(0, frame_.unflatten(position, outer), [&] { emit_loops(schedule_.task_axes, position); });
    });
  }

 private:
  [[nodiscard]] const Dim& extent() const { return loops_.shape.back(); }

  /// `outer` is the row-major position over the axes before `axis`.
  void emit_loops(int64_t axis, const Value& outer) {
    emitter_.hoist(loops_.element);
    const Value size = frame_.size(loops_.shape[axis]);
    const Value base = outer * size;
    if (axis + 1 < std::ssize(loops_.shape)) {
      return frame_.builder().loop(
          size, [&](const Value& at) { emitter_.with_indices(axis, {at}, [&] { emit_loops(axis + 1, base + at); }); });
    }
    if (schedule_.width == 1 && schedule_.chunk == 0 && extent().is_constant() &&
        extent().value() <= longest_unrolled_row && passes::formula_size(loops_.element) <= largest_doubled_formula) {
      for (int64_t at = 0; at < extent().value(); ++at) {
        emitter_.with_indices(axis, {at}, [&] { emitter_.store(frame_.result(), base + at, loops_.element); });
      }
      return;
    }
    const Value start = chunk_ * schedule_.chunk;
    const Value count = schedule_.chunk == 0 ? size : lesser(size - start, schedule_.chunk);
    emitter_.for_each_vector(axis, start, count, extent(), schedule_.width,
                             [&](const Value& at) { emitter_.store(frame_.result(), base + at, loops_.element); });
  }

  Frame& frame_;
  FormulaEmitter emitter_;
  Compute loops_;
  Schedule schedule_;
  Value chunk_;
};

}  // namespace

void generate_compute(Frame& frame, const CpuTarget& target) {
  const Compute loops = passes::simplest_loops(passes::in_bytes(*frame.node().as<Compute>()));
  const Dim count = product(loops.shape);
  if (count == 0) return;
  const double element_cost = 1 + passes::formula_cost(loops.element, loops.shape) / passes::high_estimate(count);
  const Schedule schedule = choose_schedule(loops, target, element_cost);
  // A special form runs if its axes are long enough, which may be known only at run time.
  const auto either = [&](const Dim& too_short, const std::function<void(const Dim&)>& special) {
    frame.builder().when(
        equal(frame.size(too_short), 0), [&] { special(1 - too_short); },
        [&] { ComputeGenerator(frame, target, loops, schedule).generate(too_short); });
  };
  if (const std::optional<Neighbours> neighbours = find_neighbours(loops, target)) {
    either(is_less(loops.shape.end()[-2], std::ssize(neighbours->elements)),
           [&](const Dim& used) { generate_neighbours(frame, target, loops, *neighbours, used); });
  } else if (const std::optional<CrossLoads> cross = find_cross_loads(loops, target)) {
    either(is_less(min(loops.shape[cross->axis], loops.shape.back()), cross->side),
           [&](const Dim& used) { generate_in_squares(frame, loops, *cross, used); });
  } else {
    ComputeGenerator(frame, target, loops, schedule).generate(1);
  }
  frame.launch().cycles = ceil_div(count * static_cast<int64_t>(std::min(element_cost, 1e9)), target.lanes);
}

}  // namespace onnxc::backends::cpu
