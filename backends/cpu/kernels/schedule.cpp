#include "backends/cpu/kernels/schedule.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "backends/kernel/formula_emitter.h"
#include "backends/kernel/long_sum.h"
#include "compiler/ir/positions.h"
#include "passes/analysis/loop_nest.h"
#include "passes/analysis/open_sizes.h"
#include "passes/analysis/reductions.h"
#include "passes/analysis/windows.h"

namespace onnxc::backends::cpu {
namespace {

using ir::Compute;
using ir::Expr;
using passes::high_estimate;

/// A task has about this cost, in the units of formula_cost: some thousand cycles.
constexpr double task_cost = 16384;
/// Beyond this many parts, a second copy of a formula costs more in compile time than its bounds tests do in a run.
constexpr int64_t largest_split_formula = 120;
/// Likewise for the copies of all places of a short row together.
constexpr int64_t largest_unrolled_formula = 512;
/// A reduction across the lanes of one vector takes so long that rows up to this length are better read across.
constexpr int64_t longest_reduced_short_row = 12;
/// Totals in registers. Longer axes are cut into tiles of four rows or of two.
constexpr int64_t tallest_tile = 8;
/// Gathers are so slow that an interior without them pays even if it does not fill a vector.
constexpr double shortest_interior = 4;
/// An element that costs more, as one with an exponential does, is not worth computing in vectors that are half empty.
constexpr double cheap_element = 12;
/// Rows up to this long that are read across, such as pixels, are read once for all their places.
constexpr int64_t longest_interleaved_row = 8;

bool has_part(const Expr& element, const std::function<bool(const Expr&)>& test) {
  bool found = false;
  for_each_part(element, [&](const Expr& part) { found = found || test(part); });
  return found;
}

bool has_load(const Expr& element, const std::function<bool(const Expr& position)>& test) {
  return has_part(element, [&](const Expr& part) { return part.kind() == Expr::Kind::load && test(part.argument(0)); });
}

/// The lanes of a vector take their steps together.
bool has_uneven_reduction(const Expr& element, int64_t axis) {
  return has_part(element, [&](const Expr& part) {
    return part.kind() == Expr::Kind::reduce && (part.extent().index_mask() & index_bit(axis)) != 0;
  });
}

bool has_gathers(const Expr& element, int64_t axis) {
  return has_load(element,
                  [&](const Expr& position) { return position.depends_on(axis) && !as_linear(position, axis); });
}

std::optional<passes::Interior> useful_interior(const Compute& loops, int64_t axis, const CpuTarget& target) {
  if (passes::formula_size(loops.element) > largest_split_formula) return std::nullopt;
  passes::Interior interior = passes::find_interior(loops.element, axis);
  if (!interior.is_bounded()) return interior.slacks.empty() ? std::nullopt : std::optional(std::move(interior));
  const bool saves_gathers = has_gathers(loops.element, axis) && !has_gathers(interior.element, axis);
  const double shortest = saves_gathers ? shortest_interior : 2 * static_cast<double>(target.lanes);
  return interior.likely_length(loops.shape[axis]) >= shortest ? std::optional(std::move(interior)) : std::nullopt;
}

/// A short axis that is last in an operand, as the colours are when a photo is made planar.
std::optional<int64_t> interleaved_axis(const Compute& loops) {
  const int64_t last = std::ssize(loops.shape) - 1;
  for (int64_t axis = last - 1; axis >= 0 && loops.element.reduction_depth() == 0; --axis) {
    const auto interleaves = [&](const Expr& position) {
      return constant_stride(position, axis) == 1 && constant_stride(position, last).value_or(0) > 1;
    };
    if (loops.shape[axis].range().max <= longest_interleaved_row && has_load(loops.element, interleaves)) return axis;
  }
  return std::nullopt;
}

/// Whether vectors are better along the axis before the last.
bool has_short_rows(const Compute& loops, const CpuTarget& target, double element_cost) {
  const int64_t last = std::ssize(loops.shape) - 1;
  const bool reduces_rows = has_part(
      loops.element, [&](const Expr& part) { return part.kind() == Expr::Kind::reduce && !part.depends_on(last); });
  const int64_t longest = reduces_rows ? longest_reduced_short_row : kernel::longest_shuffled_stride(target.lanes);
  if (last == 0 || !loops.shape[last].is_constant() || loops.shape[last].value() > longest ||
      high_estimate(loops.shape[last - 1]) < static_cast<double>(target.lanes) ||
      has_uneven_reduction(loops.element, last - 1)) {
    return false;
  }
  const int64_t length = loops.shape[last].value();
  if (length * passes::formula_size(loops.element) > largest_unrolled_formula) return false;
  const bool is_plain = loops.element.reduction_depth() == 0 && scattered_loads(loops.element, last) == 0;
  if (is_plain && (length == target.lanes || (length > 3 && element_cost < cheap_element))) return false;
  const std::optional<passes::Interior> interior = useful_interior(loops, last - 1, target);
  return !has_load(interior ? interior->element : loops.element, [&](const Expr& position) {
    const std::optional<int64_t> stride = constant_stride(position, last - 1);
    return !stride || std::abs(*stride) > longest;
  });
}

/// `schedule` with `axis` moved to the inside of its vector axis, which is the last.
Schedule with_inner_axis(const Schedule& schedule, int64_t axis, Schedule::Inner inner) {
  const int64_t last = schedule.vector_axis;
  ir::Ints order = identity_permutation(last + 1);
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  const Shape shape = permuted(schedule.loops.shape, order);
  const std::vector<Dim> index = permuted(indices_over(shape), inverse_permutation(order));
  return {{shape, at_index(schedule.loops.element, index)},
          ir::at_index(schedule.position, index).dim(),
          last - 1,
          inner,
          ir::at_index(schedule.tile_length, index).dim()};
}

/// `schedule` with `axis` cut into tiles of `rows`, of which the last may reach beyond it.
Schedule cut_into_tiles(const Schedule& schedule, int64_t axis, int64_t rows) {
  Shape shape = schedule.loops.shape;
  const Dim extent = std::exchange(shape[axis], rows);
  shape.insert(shape.begin() + axis, ceil_div(extent, rows));
  std::vector<Dim> index = indices_over(shape);
  const Dim first = index[axis] * rows;
  index[axis + 1] = first + index[axis + 1];
  index.erase(index.begin() + axis);
  return {{shape, at_index(schedule.loops.element, index)},
          ir::at_index(schedule.position, index).dim(),
          schedule.vector_axis + 1,
          Schedule::Inner::none,
          mod(extent, rows) == 0 ? rows : min(extent - first, rows)};
}

std::optional<Schedule> in_tiles(const Schedule& plain) {
  const int64_t last = plain.vector_axis;
  const std::vector<Expr> window = passes::window_of(plain.loops.element);
  if (window.size() != 1 || !window[0].depends_on(last) || window[0].extent().value() > kernel::most_running_terms ||
      scattered_loads(plain.loops.element, last) > 0) {
    return std::nullopt;
  }
  for (int64_t axis = last - 1; axis >= 0; --axis) {
    const auto is_factor = [&](const Expr& load) { return !load.depends_on(last); };
    if (std::ranges::none_of(passes::loads_along(window, axis), is_factor)) continue;
    const int64_t longest = plain.loops.shape[axis].range().max;
    for (const int64_t rows : {longest, int64_t{4}, int64_t{2}}) {
      if (rows > std::min(longest, tallest_tile) || rows < 2) continue;
      const Schedule tiles = cut_into_tiles(plain, axis, rows);
      const std::vector<Expr> own = passes::window_of(tiles.loops.element);
      const auto is_shared = [&](const Expr& load) { return !load.depends_on(axis + 1); };
      if (own.size() == 1 && std::ranges::all_of(passes::loads_along(own, last + 1), is_shared))
        return with_inner_axis(tiles, axis + 1, Schedule::Inner::tile);
    }
  }
  return std::nullopt;
}

Schedule choose_order(const Compute& loops, const CpuTarget& target, double element_cost) {
  const int64_t last = std::ssize(loops.shape) - 1;
  Schedule schedule{loops, flatten_index(indices_over(loops.shape), loops.shape), last};
  std::optional<int64_t> moved = passes::column_axis(loops);
  if (!moved && has_short_rows(loops, target, element_cost)) {
    schedule.vector_axis = last - 1;
    schedule.inner = Schedule::Inner::unrolled;
    return schedule;
  }
  if (!moved) moved = interleaved_axis(loops);
  return moved ? with_inner_axis(schedule, *moved, Schedule::Inner::loop) : in_tiles(schedule).value_or(schedule);
}

int64_t choose_width(const Expr& element, const Schedule& schedule, const CpuTarget& target) {
  const int64_t axis = schedule.vector_axis;
  const auto is_own_reduction = [&](const Expr& part) {
    return part.kind() == Expr::Kind::reduce && part.depends_on(axis);
  };
  const auto is_better_along = [&](const Expr& part) {
    return is_own_reduction(part) && part.reduction_depth() == 1 && part.extent().range().max >= target.lanes &&
           scattered_loads(part, part.bound_index()) < scattered_loads(part, axis);
  };
  const int64_t longest = schedule.loops.shape[axis].range().max;
  const bool scattered = scattered_loads(element, axis) > 0;
  if (schedule.inner == Schedule::Inner::unrolled) return target.lanes;
  if (has_uneven_reduction(element, axis)) return 1;
  if (has_part(element, is_better_along) || (scattered && longest < target.lanes)) return 1;
  if (longest < target.lanes) return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(longest)));
  if (scattered) return target.lanes;
  // Besides the totals, registers hold an input and its factor.
  if (schedule.inner == Schedule::Inner::tile)
    return 2 * (schedule.loops.shape.back().value() + 1) < target.registers ? 2 * target.lanes : target.lanes;
  if (has_part(element, is_own_reduction)) return 4 * target.lanes;
  return passes::formula_size(element) <= largest_repeated_formula ? 2 * target.lanes : target.lanes;
}

void choose_widths(Schedule& schedule, const CpuTarget& target) {
  const Expr& element = schedule.loops.element;
  schedule.interior = useful_interior(schedule.loops, schedule.vector_axis, target);
  schedule.width = choose_width(schedule.interior ? schedule.interior->element : element, schedule, target);
  // A border is a few elements of a vector, which a gather would fetch whole.
  const bool has_few = schedule.interior && schedule.interior->is_bounded() &&
                       has_gathers(element, schedule.vector_axis) &&
                       !has_gathers(schedule.interior->element, schedule.vector_axis);
  schedule.border_width = has_few ? 1 : std::min(schedule.width, target.lanes);
}

void choose_tasks(Schedule& schedule, double element_cost) {
  const Shape& shape = schedule.loops.shape;
  const int64_t axis = schedule.vector_axis;
  schedule.task_axes = axis;
  bool shares_reduction = false;
  for_each_part(schedule.loops.element, [&](const Expr& part) {
    if (part.kind() != Expr::Kind::reduce) return;
    if (part.index_mask() >> axis == 0) {
      // All the elements that share a reduction belong to one task.
      shares_reduction = true;
      schedule.task_axes = std::min<int64_t>(schedule.task_axes, std::bit_width(part.index_mask()));
    } else if (part.depends_on(axis) && static_cast<double>(part.extent().range().max) > high_estimate(part.extent())) {
      // It may be much longer than its estimate, and small tasks do little harm.
      element_cost = task_cost;
    }
  });
  const double elements = task_cost / element_cost;
  const double in_vector =
      static_cast<double>(schedule.width) * high_estimate(product(std::span(shape).subspan(axis + 1)));
  const int64_t chunk = static_cast<int64_t>(std::ceil(elements / in_vector)) * schedule.width;
  if (!shares_reduction && shape[axis].range().max > chunk) schedule.chunk = chunk;
  // Short rows share a task, which finds its indices once.
  const auto elements_from = [&](int64_t first) { return product(std::span(shape).subspan(first)); };
  while (schedule.task_axes > 0 && static_cast<double>(elements_from(schedule.task_axes - 1).range().max) <= elements)
    --schedule.task_axes;
  if (schedule.task_axes > 0)
    schedule.group = max(floor_div(static_cast<int64_t>(elements), max(elements_from(schedule.task_axes), 1)), 1);
}

/// The estimate of an element's cost takes open extents as typical. The run knows better, and needs to, since it wakes
/// other threads only for enough cycles.
Dim steps_of_open_reductions(const Compute& loops) {
  Dim steps;
  for (const Expr& reduction : passes::standalone_reductions(loops.element)) {
    const Dim own = passes::steps_in(reduction);
    if (!own.is_constant()) steps = steps + own * product(passes::shape_of_totals(reduction, loops.shape));
  }
  return steps;
}

}  // namespace

Schedule choose_schedule(const Compute& loops, const CpuTarget& target) {
  const Dim count = product(loops.shape);
  const auto cost_in = [&](const Compute& order) {
    return std::min(1 + passes::formula_cost(order.element, order.shape) / high_estimate(count), 1e9);
  };
  double element_cost = cost_in(loops);
  Schedule schedule = choose_order(loops, target, element_cost);
  if (schedule.inner == Schedule::Inner::loop) element_cost = std::min(element_cost, cost_in(schedule.loops));
  choose_widths(schedule, target);
  choose_tasks(schedule, element_cost);
  schedule.cycles =
      ceil_div(count * static_cast<int64_t>(element_cost) + 2 * steps_of_open_reductions(loops), target.lanes);
  return schedule;
}

}  // namespace onnxc::backends::cpu
