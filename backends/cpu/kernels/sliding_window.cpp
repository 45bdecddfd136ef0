#include "backends/cpu/kernels/sliding_window.h"

#include <algorithm>

#include "compiler/ir/positions.h"
#include "passes/analysis/open_sizes.h"
#include "passes/analysis/windows.h"

namespace onnxc::backends::cpu {
namespace {

using ir::Expr;
using ir::ScalarOp;
using Kind = Expr::Kind;

/// With longer strides or dilations, a task would copy much into its lines that it reads once or never.
constexpr int64_t longest_stride = 4;
constexpr int64_t longest_dilation = 8;
/// A pool whose windows do not overlap gains from lines if that spares it many loads with such strides.
constexpr Range strides_of_wide_pools{3, 32};

/// `source` with the index of `axis` counting what its taps read, if it depends on places and taps only through that.
Expr by_what_is_read(const Expr& source, int64_t axis, const Dim& places, const Slide& slide) {
  const int64_t tap = slide.reduction.bound_index();
  const Dim read = Dim::index(axis, slide.stride * (places - 1) + slide.span());
  bool fits = true;
  const Expr result = transform(source, [&](const Expr& part) -> std::optional<Expr> {
    if (part.kind() != Kind::dim || !(part.depends_on(axis) || part.depends_on(tap))) return std::nullopt;
    const Dim& dim = part.dim();
    const Dim origin = substitute(substitute(dim, ir::index_to(axis, 0)), ir::index_to(tap, 0));
    const std::optional<Dim> per_place = stride_along(dim, axis);
    const Dim step = floor_div(per_place.value_or(0), slide.stride);
    fits = fits && per_place == step * slide.stride && stride_along(dim, tap) == step * slide.dilation;
    return Expr(origin + step * read);
  });
  return fits ? result : Expr();
}

/// Finds among `levels` the reduction that slides along `axis`, takes it out, and rewrites `source` by what is read.
std::optional<Slide> take_slide(std::vector<Expr>& levels, Expr& source, int64_t axis, const Shape& shape) {
  const std::vector<Expr> loads = passes::loads_along({source}, axis);
  if (loads.empty() || loads[0].argument(0).kind() != Kind::dim) return std::nullopt;
  const Dim& position = loads[0].argument(0).dim();
  const Dim per_place = stride_along(position, axis).value_or(0);
  const bool is_last = axis + 1 == std::ssize(shape);
  if (per_place == 0 || (is_last && (!per_place.is_constant() || per_place.value() < 0))) return std::nullopt;
  for (auto level = levels.rbegin(); level != levels.rend(); ++level) {
    const Dim per_tap = stride_along(position, level->bound_index()).value_or(0);
    for (int64_t k = 0; k < longest_stride * longest_dilation; ++k) {
      // Along the last axis, a line holds every element.
      const Slide slide{*level, is_last ? per_place.value() : 1 + k % longest_stride, 1 + k / longest_stride};
      if (per_place * slide.dilation != per_tap * slide.stride) continue;
      const Expr rewritten = by_what_is_read(source, axis, shape[axis], slide);
      if (rewritten.empty()) break;
      source = rewritten;
      levels.erase(std::next(level).base());
      return slide;
    }
  }
  return std::nullopt;
}

bool gains_from_lines(const Slide& across, bool is_pool_of_image) {
  if (across.span() > across.stride && across.stride <= longest_stride) return true;
  return is_pool_of_image && across.span() >= across.stride && across.stride >= strides_of_wide_pools.min &&
         across.stride <= strides_of_wide_pools.max;
}

/// Turns the tests of the place in `sliding.line` into its bounds.
void take_bounds(SlidingWindow& sliding, int64_t axis) {
  const Expr choice = sliding.line;
  if (!choice.is(ScalarOp::select) || choice.argument(2).kind() != Kind::constant) return;
  sliding.padding = choice.argument(2);
  Expr others = Expr::constant(ElementType::boolean, 1);
  for (const Expr& condition : conjuncts_of(choice.argument(0))) {
    const Dim slack = slack_of(condition).value_or(0);
    const std::optional<Dim> stride = slack.index_mask() == index_bit(axis) ? stride_along(slack, axis) : std::nullopt;
    const Dim at_start = substitute(slack, ir::index_to(axis, 0));
    if (stride == Dim(1)) {
      sliding.begins.push_back(-at_start);
    } else if (stride == Dim(-1)) {
      sliding.ends.push_back(at_start + 1);
    } else {
      others = others && condition;
    }
  }
  sliding.line = select(others, choice.argument(1), sliding.padding);
}

}  // namespace

std::optional<SlidingWindow> find_sliding_window(const ir::Compute& loops) {
  const int64_t last = std::ssize(loops.shape) - 1;
  std::vector<Expr> levels = passes::window_of(loops.element);
  if (levels.empty() || bit_width(levels[0].type()) < 8) return std::nullopt;
  const Expr identity = Expr::constant(identity_of(levels[0].reduce_kind(), levels[0].type()));
  const Expr term = levels.back().argument(0);
  SlidingWindow sliding{.window = levels.front(), .line = term, .padding = identity};
  for (size_t k = 0; k < 2 && term.is(ScalarOp::mul); ++k) {
    if (term.argument(k).depends_on(last) || term.argument(k).index_mask() >> ir::first_reduction_index == 0) continue;
    sliding.weight = term.argument(k);
    sliding.line = term.argument(1 - k);
  }
  // Lines also hold what lies between the taps, where a check must not fail.
  if (!passes::parts_of({term}, [](const Expr& part) { return part.kind() == Kind::checked; }).empty())
    return std::nullopt;

  const std::optional<Slide> across = take_slide(levels, sliding.line, last, loops.shape);
  if (!across || !gains_from_lines(*across, sliding.weight.empty() && !levels.empty()) ||
      scattered_loads(sliding.line, last) > 0 ||
      static_cast<double>(across->dilation) >= passes::high_estimate(loops.shape[last])) {
    return std::nullopt;
  }
  sliding.across = *across;
  if (!sliding.weight.empty() && !levels.empty()) {
    const std::optional<Slide> down = take_slide(levels, sliding.line, last - 1, loops.shape);
    if (!down || !levels.empty() || sliding.weight.depends_on(last - 1)) return std::nullopt;
    sliding.down = *down;
  }
  take_bounds(sliding, last);
  if (!levels.empty() && sliding.padding != identity) return std::nullopt;
  for (auto level = levels.rbegin(); level != levels.rend(); ++level) {
    sliding.line = Expr::reduce(level->reduce_kind(), level->extent(), [&](const Dim& tap) {
      return substitute(sliding.line, ir::index_to(level->bound_index(), tap));
    });
  }
  return sliding;
}

}  // namespace onnxc::backends::cpu
