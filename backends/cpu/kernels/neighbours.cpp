#include "backends/cpu/kernels/neighbours.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "compiler/ir/positions.h"
#include "passes/analysis/open_sizes.h"
#include "passes/analysis/windows.h"

namespace onnxc::backends::cpu {
namespace {

using ir::Expr;
using ir::ScalarOp;
using passes::loads_along;
using passes::parts_of;
using Kind = Expr::Kind;

/// Enough totals to keep two multipliers with a latency of four cycles busy.
constexpr int64_t most_totals = 8;
/// One reduction is unrolled, and each step of the others has a row in a table.
constexpr int64_t longest_window = 32;

/// The reductions of `element` from the outside in, if they are a short window of f32.
std::vector<Expr> nest_of(const Expr& element) {
  std::vector<Expr> nest = passes::window_of(element);
  const auto is_short = [](const Expr& level) {
    return level.type() == ElementType::f32 && level.extent().value() <= longest_window;
  };
  if (!std::ranges::all_of(nest, is_short)) nest.clear();
  return nest;
}

std::vector<Expr> steps_of(const std::vector<Expr>& nest, size_t level) {
  std::vector<Expr> steps;
  for (int64_t at = 0; at < nest[level].extent().value(); ++at)
    steps.push_back(substitute(nest.back().argument(0), ir::index_to(nest[level].bound_index(), at)));
  return steps;
}

/// Of the first load that moves along `axis`, or 0.
Dim input_position(const Expr& term, int64_t axis) {
  const std::vector<Expr> loads = loads_along({term}, axis);
  return loads.empty() || loads[0].argument(0).kind() != Kind::dim ? 0 : loads[0].argument(0).dim();
}

/// With any sizes that are far larger than a window, and the indices at 0.
double rough_value(const Dim& dim) {
  return estimate(
      dim, [](const Atom& atom) { return atom.kind == Atom::Kind::index ? 0 : longest_window * longest_window; });
}

/// The reduction whose steps through the input are most like those of `axis`.
size_t level_along(const std::vector<Expr>& nest, int64_t axis) {
  const Dim position = input_position(nest.back().argument(0), axis);
  const auto scale = [&](int64_t index) {
    return std::log1p(std::abs(rough_value(stride_along(position, index).value_or(0))));
  };
  const auto distance = [&](const Expr& level) { return std::abs(scale(level.bound_index()) - scale(axis)); };
  return std::ranges::min_element(nest, {}, distance) - nest.begin();
}

/// A read under a select within a select is valid only where the outer one says so.
bool has_nested_selects(const Expr& window) {
  const auto is_select = [](const Expr& part) { return part.is(ScalarOp::select); };
  return std::ranges::any_of(parts_of({window}, is_select),
                             [&](const Expr& part) { return !parts_of(part.arguments(), is_select).empty(); });
}

/// So many, at most `most`, that the last stretch of the axis repeats little. An open size counts as its typical one,
/// unless that is short.
int64_t count_for(const Dim& extent, int64_t most) {
  const double length = passes::typical(extent);
  const auto count = static_cast<int64_t>(std::ceil(length / std::ceil(length / static_cast<double>(most))));
  return extent.is_constant() || 4 * count >= 3 * most ? count : most;
}

std::optional<Neighbours::PaddedRead> as_padded_read(const Expr& part, int64_t last) {
  if (!part.is(ScalarOp::select) || part.type() != ElementType::f32 || part.argument(2).kind() != Kind::constant)
    return std::nullopt;
  const Expr& load = part.argument(1);
  const auto reads_data = [](const Expr& inner) { return inner.kind() == Kind::load || inner.kind() == Kind::checked; };
  if (load.kind() != Kind::load || load.argument(0).kind() != Kind::dim || !load.depends_on(last) ||
      !parts_of({part.argument(0)}, reads_data).empty() || part.argument(0).depends_on(last)) {
    return std::nullopt;
  }
  return Neighbours::PaddedRead{part, 0};
}

/// A window that moves along the last axis would need masks for every read.
bool has_borders_along(const Expr& window, int64_t axis) {
  const auto is_border_test = [&](const Expr& part) {
    return part.is(ScalarOp::select) && part.argument(0).depends_on(axis) &&
           loads_along({part.argument(0)}, axis).empty();
  };
  return !parts_of({window}, is_border_test).empty();
}

/// Adds those of a step of `neighbour`. Returns whether nothing else in the step moves along the neighbours' axis.
bool add_padded_reads(const Expr& term, size_t neighbour, int64_t axis, std::vector<Neighbours::PaddedRead>& reads) {
  const Expr rest = transform(term, [&](const Expr& part) -> std::optional<Expr> {
    std::optional<Neighbours::PaddedRead> read = as_padded_read(part, axis + 1);
    if (!read || (!reads.empty() && part.argument(2) != reads[0].choice.argument(2))) return std::nullopt;
    read->first_reader = neighbour;
    if (std::ranges::count(reads, part, &Neighbours::PaddedRead::choice) == 0) reads.push_back(*read);
    return part.argument(2);
  });
  return !rest.depends_on(axis);
}

}  // namespace

std::optional<Neighbours> find_neighbours(const ir::Compute& loops, const CpuTarget& target) {
  const int64_t axis = std::ssize(loops.shape) - 2;
  const std::vector<Expr> nest = nest_of(loops.element);
  if (axis < 0 || nest.empty()) return std::nullopt;
  const Expr& window = nest.front();
  if (loops.shape[axis].range().max < 2 || !window.depends_on(axis + 1) ||
      scattered_loads(loops.element, axis + 1) > 0 || has_nested_selects(window) ||
      has_borders_along(window, axis + 1)) {
    return std::nullopt;
  }
  const size_t level = level_along(nest, axis);
  const std::vector<Expr> own_steps = steps_of(nest, level);
  // Registers hold the totals, the weights of one row of the window, and an input.
  const bool doubled = most_totals + 2 * (std::ssize(own_steps) + 1) <= target.registers &&
                       mod(loops.shape.back(), 2 * target.lanes) == 0;
  const Dim& extent = loops.shape[axis];
  const int64_t count = count_for(extent, std::min(doubled ? most_totals / 2 : most_totals, extent.range().max));
  Neighbours neighbours{
      .outer_reductions = nest, .takes_any_extent = true, .width = doubled ? 2 * target.lanes : target.lanes};
  neighbours.outer_reductions.erase(neighbours.outer_reductions.begin() + static_cast<ptrdiff_t>(level));
  std::vector<Dim> index = indices_over(loops.shape);
  std::vector<Expr> terms;
  std::multimap<double, Neighbours::Step> by_input;
  for (size_t k = 0; std::cmp_less(k, count); ++k) {
    index[axis] = Dim::index(axis, max(extent - count, 0) + 1) + static_cast<int64_t>(k);
    neighbours.elements.push_back(at_index(loops.element, index));
    neighbours.windows.push_back(at_index(window, index));
    const std::vector<Expr> own_nest = nest_of(neighbours.windows.back());
    if (!std::ranges::equal(own_nest, nest, {}, &Expr::extent, &Expr::extent)) return std::nullopt;
    for (const Expr& term : steps_of(own_nest, level)) {
      neighbours.takes_any_extent &= add_padded_reads(term, k, axis, neighbours.padded_reads);
      by_input.emplace(rough_value(input_position(term, axis)), Neighbours::Step{k, term});
      terms.push_back(term);
    }
  }
  // With less overlap, going through memory in order is faster.
  const int64_t reads_apart = count * std::ssize(loads_along(own_steps, axis));
  if (reads_apart == 0 || 3 * std::ssize(loads_along(terms, axis)) > 2 * reads_apart) return std::nullopt;
  for (const auto& [place, step] : by_input) neighbours.steps.push_back(step);
  return neighbours;
}

}  // namespace onnxc::backends::cpu
