#include <limits>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/indexing.h"
#include "compiler/frontend/ops/reduction.h"
#include "compiler/frontend/ops/region.h"
#include "compiler/frontend/ops/sizes.h"

// Operators that sort, or whose results have a size that depends on the data.

namespace onnxc::frontend::ops {
namespace {

Value sorting_order(Value x, bool descending = false) { return x.function().make(Sort{descending}, {widened(x)}); }

/// Where a boolean vector holds, in order.
Value true_positions(Value mask) {
  ir::Function& function = mask.function();
  const Value ones = cast(mask, ElementType::i64);
  const Dim count =
      size_in(reduce(ReduceKind::sum, ones, {0}), "count", {0, std::min(mask.dim(0).range().max, largest_dimension)});
  // The others all go to one place past the end.
  const Value places = select(mask, running(ReduceKind::sum, ones, 0) - 1, int_scalar(function, count));
  return slice(scatter(zeros(function, ElementType::i64, {count + 1}), places, iota(function, mask.dim(0))), 0, 0,
               count);
}

/// The indices in `shape` of row-major positions, as one row for each axis.
Value coordinates_of(Value positions, const Shape& shape) {
  Shape strides;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) strides.push_back(product(axes_of(shape, axis + 1)));
  const auto column = [&](const Shape& values) { return unsqueeze(int_list(positions.function(), values), 1); };
  return map(ScalarOp::mod, {positions / column(strides), column(shape)});
}

Values top_k(Op& op) {
  const Value x = op.input(0);
  const int64_t axis = op.axis(x.rank(), -1);
  const Dim k = size_in(op.opset() >= 10 ? op.input(1) : int_scalar(op.function(), op.required<int64_t>("k")), "k");
  require_at_most(op.function(), k, x.dim(axis), "k must not exceed the size of the axis");
  const Value order = sorting_order(move_axis(x, axis, -1), op.flag("largest", true));
  const Value indices = move_axis(slice(order, -1, 0, k), -1, axis);
  return {gather_elements(x, indices, axis), indices};
}

Value non_zero(Op& op) {
  const Value x = op.input(0);
  return coordinates_of(true_positions(flattened(cast(x, ElementType::boolean))), x.shape());
}

Value compress(Op& op) {
  const bool flat = op.find<int64_t>("axis") == nullptr;
  const Value x = flat ? flattened(op.input(0)) : op.input(0);
  const int64_t axis = op.axis(x.rank(), 0);
  const Value mask = cast(op.input(1, 1), ElementType::boolean);
  return gather(x, true_positions(slice(mask, 0, 0, min(mask.dim(0), x.dim(axis)))), axis);
}

/// The order of the rows of a matrix, by stable sorts from the last column to the first.
Value row_order(Value rows) {
  if (rows.dim(1) == 1) return sorting_order(flattened(rows));
  ir::Function& function = rows.function();
  return make_loop(int_scalar(function, rows.dim(1)), {}, {iota(function, rows.dim(0))},
                   [&](const LoopBody& loop) {
                     const Value order = loop.carried.front();
                     const Value keys = gather(gather(loop.capture(rows), -1 - loop.trip, 1), order, 0);
                     return LoopStep{{gather(order, sorting_order(keys), 0)}};
                   })
      .front();
}

Value inverse_order(Value order) {
  const Value numbers = iota(order.function(), order.dim(0));
  return scatter(numbers, order, numbers);
}

Values unique(Op& op) {
  ir::Function& function = op.function();
  const Value x = op.find<int64_t>("axis") ? op.input(0) : flattened(op.input(0));
  const int64_t axis = op.axis(x.rank(), 0);
  const Dim& count = x.dim(axis);
  const Value rows = regroup(move_axis(x, axis, 0), {count, product(replacing(x.shape(), axis, 1))});
  const Value order = row_order(rows);
  const Value numbers = iota(function, count);
  const Value sorted = gather(rows, order, 0);
  const Value changes = unary(ScalarOp::bit_not, is_same(sorted, gather(sorted, maximum(numbers - 1, 0), 0)));
  const Value starts_group = either(flattened(any_along(changes, {1})), is_below(numbers, 1));
  const Value starts = true_positions(starts_group);
  Value first = gather(order, starts, 0);
  Value group = gather(running(ReduceKind::sum, cast(starts_group, ElementType::i64), 0) - 1, inverse_order(order), 0);
  Value sizes = slice(concat({starts, int_list(function, Shape{count})}, 0), 0, 1, starts.dim(0)) - starts;
  if (!op.flag("sorted", true)) {
    const Value by_appearance = sorting_order(first);
    first = gather(first, by_appearance, 0);
    sizes = gather(sizes, by_appearance, 0);
    group = gather(inverse_order(by_appearance), group, 0);
  }
  return {gather(x, first, axis), first, group, sizes};
}

/// [batches, 1, boxes, 2] each.
struct Corners {
  Value low;
  Value high;
};

Corners corners_of(const Op& op, Value boxes) {
  const Values halves = split_into(unsqueeze(boxes, 1), 3, {2, 2});
  if (op.flag("center_point_box")) return {halves[0] - halves[1] / 2, halves[0] + halves[1] / 2};
  return {minimum(halves[0], halves[1]), maximum(halves[0], halves[1])};
}

Value area(Value low, Value high) {
  const Value sides = maximum(high - low, 0);
  return pick(sides, 3, 0) * pick(sides, 3, 1);
}

/// The intersection over union of every box with the one chosen for its batch and class.
Value overlap_with(const Corners& all, Value chosen) {
  const auto of_chosen = [&](Value corner) {
    Formula formula(corner.function(), joined(chosen.shape(), {2}));
    const Expr box = formula.read(chosen, axes_of(formula.index(), 0, 3));
    return formula.finish(read_or_zero(formula, corner, {formula.index(0), Dim(0), box, formula.index(3)}));
  };
  const Corners one = {of_chosen(all.low), of_chosen(all.high)};
  const Value shared = area(maximum(all.low, one.low), minimum(all.high, one.high));
  return shared / (area(all.low, all.high) + area(one.low, one.high) - shared);
}

/// Each trip takes the best box that is left in every batch and class, and drops those that it overlaps.
Value non_max_suppression(Op& op) {
  ir::Function& function = op.function();
  const Value scores = op.input(1, 3);
  const Corners corners =
      corners_of(op, with_shape(op.input(0), {scores.dim(0), scores.dim(2), 4}, "the boxes must fit the scores"));
  const auto setting = [&](size_t k, Value fallback) {
    const Value given = op.optional_input(k);
    return given && product(given.shape()) != 0 ? as_scalar(given) : fallback;
  };
  constexpr double never = -std::numeric_limits<double>::infinity();
  const Value threshold = setting(3, scalar_like(scores, 0));
  const Value least = setting(4, {});
  const Value candidates = least ? is_below(least, scores) : is_same(scores, scores);
  const auto any_left = [](Value mask) { return any_along(mask, {0, 1, 2}); };
  const Value picks =
      make_loop(setting(2, int_scalar(function, 0)), any_left(candidates), {candidates}, [&](const LoopBody& loop) {
        const Value left = loop.carried.front();
        const Value own_scores = loop.capture(scores);
        const Value numbers = iota(loop.function, scores.dim(2));
        const Value is_best =
            both(left, is_same(own_scores, reduce(ReduceKind::max, select(left, own_scores, never), {2})));
        const Value chosen = reduce(ReduceKind::min, select(is_best, numbers, size_as(numbers, scores.dim(2))), {2});
        const Value overlap = overlap_with({loop.capture(corners.low), loop.capture(corners.high)}, chosen);
        const Value dropped = either(is_below(loop.capture(threshold), overlap), is_same(numbers, chosen));
        const Value kept = both(left, unary(ScalarOp::bit_not, dropped));
        return LoopStep{{kept}, {squeeze(chosen, 2)}, any_left(kept)};
      }).back();
  const Value by_class = move_axis(picks, 0, 2);
  const Value taken = true_positions(is_below(flattened(by_class), size_as(picks, scores.dim(2))));
  const Value owners = slice(coordinates_of(taken, by_class.shape()), 0, 0, 2);
  return swap_axes(concat({owners, unsqueeze(gather(flattened(by_class), taken, 0), 0)}, 0), 0, 1);
}

}  // namespace

void add_selection(Table& table) {
  table.add("TopK", since(1), top_k).shaped_by({1});
  table.add("NonZero", since(9), non_zero).shaped_by({0});
  table.add("Compress", since(9), compress).shaped_by({1});
  table.add("Unique", since(11), unique);
  table.add("NonMaxSuppression", since(10), non_max_suppression);
}

}  // namespace onnxc::frontend::ops
