#include <algorithm>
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
  const int64_t most = std::min(mask.dim(0).range().max, largest_dimension);
  const Value ones = cast(mask, most <= std::numeric_limits<int32_t>::max() ? ElementType::i32 : ElementType::i64);
  return mask.function().make(TruePositions{size_in(reduce(ReduceKind::sum, ones, {0}), "count", {0, most})}, {mask});
}

/// The indices in `shape` of row-major positions, as one row for each axis.
Value coordinates_of(Value positions, const Shape& shape) {
  if (shape.empty()) return zeros(positions.function(), ElementType::i64, {0, positions.dim(0)});
  Values rows(shape.size());
  Value rest = unsqueeze(positions, 0);
  for (size_t axis = shape.size(); axis-- > 1;) {
    const Value size = size_as(rest, shape[axis]);
    rows[axis] = rest - rest / size * size;
    rest = rest / size;
  }
  rows[0] = rest;
  return concat(rows, 0);
}

Values top_k(Op& op) {
  const Value x = op.input(0);
  const int64_t axis = op.axis(x.rank(), -1);
  const Dim k = size_in(op.opset() >= 10 ? op.input(1) : int_scalar(op.function(), op.required<int64_t>("k")), "k");
  require_at_most(op.function(), k, x.dim(axis), "k must not exceed the size of the axis");
  const Value indices = op.function().make(TopK{axis, k, op.flag("largest", true)}, {widened(x)});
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

/// The order of the rows of a matrix by their first `width` columns: stable sorts, from the last of those to the first.
Value order_by_prefix(Value rows, Value width) {
  return make_loop(width, {}, {iota(rows.function(), rows.dim(0))},
                   [&](const LoopBody& loop) {
                     const Value order = loop.carried.front();
                     const Value column = gather(loop.capture(rows), loop.capture(width) - 1 - loop.trip, 1);
                     return LoopStep{{gather(order, sorting_order(gather(column, order, 0)), 0)}};
                   })
      .front();
}

/// For each place in `order`, the row there and the one before it. The first row stands before itself.
std::pair<Value, Value> neighbours_in(Value rows, Value order) {
  const Value earlier = gather(order, maximum(iota(rows.function(), order.dim(0)) - 1, 0), 0);
  return {gather(rows, order, 0), gather(rows, earlier, 0)};
}

/// Wide rows mostly differ early. So ever longer prefixes are sorted, until neighbours that tie in them are equal.
Value row_order(Value rows) {
  constexpr int64_t first_prefix = 32;
  constexpr int64_t growth = 8;
  if (rows.dim(1) == 1) return sorting_order(flattened(rows));
  ir::Function& function = rows.function();
  const Dim& columns = rows.dim(1);
  if (columns.range().max <= 2 * first_prefix) return order_by_prefix(rows, int_scalar(function, columns));
  const Values initial{iota(function, rows.dim(0)), int_scalar(function, min(columns, first_prefix))};
  const auto sort_by_next_prefix = [&](const LoopBody& loop) {
    const Value all = widened(loop.capture(rows));
    const Value width = loop.carried[1];
    const Value order = order_by_prefix(all, width);
    const auto [row, before] = neighbours_in(all, order);
    const Value differs = any_along(unary(ScalarOp::bit_not, is_same(row, before)), {1});
    const Value is_settled = any_along(both(is_below(before, row), is_below(iota(loop.function, columns), width)), {1});
    const Value has_ties = any_along(both(differs, unary(ScalarOp::bit_not, is_settled)), {0, 1});
    const Value whole = int_scalar(loop.function, columns);
    return LoopStep{{order, minimum(width * growth, whole)}, {}, both(as_scalar(has_ties), is_below(width, whole))};
  };
  return make_loop(int_scalar(function, columns), {}, initial, sort_by_next_prefix).front();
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
  const Value numbers = x.element() == ElementType::boolean ? cast(x, ElementType::u8) : x;
  const Value rows = regroup(move_axis(numbers, axis, 0), {count, product(replacing(x.shape(), axis, 1))});
  const Value order = row_order(rows);
  const auto [row, before] = neighbours_in(rows, order);
  const Value changes = unary(ScalarOp::bit_not, is_same(row, before));
  const Value starts_group = either(flattened(any_along(changes, {1})), is_below(iota(function, count), 1));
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

/// Each box as its lower and its upper corner.
Value corners_of(const Op& op, Value boxes) {
  const Values halves = split_into(boxes, 2, {2, 2});
  if (op.flag("center_point_box")) return concat({halves[0] - halves[1] / 2, halves[0] + halves[1] / 2}, 2);
  return concat({minimum(halves[0], halves[1]), maximum(halves[0], halves[1])}, 2);
}

Value non_max_suppression(Op& op) {
  const Value scores = as_f32(op.input(1, 3));
  const Value boxes = with_shape(op.input(0), {scores.dim(0), scores.dim(2), 4}, "the boxes must fit the scores");
  const auto setting = [&](size_t k) {
    const Value given = op.optional_input(k);
    return given && product(given.shape()) != 0 ? as_scalar(given) : Value();
  };
  const Dim wanted = setting(2) ? offsets_in(setting(2), "max_output_boxes_per_class").front() : 0;
  Values operands{corners_of(op, as_f32(boxes)), scores, setting(3) ? as_f32(setting(3)) : scalar_like(scores, 0)};
  if (setting(4)) operands.push_back(as_f32(setting(4)));
  const Value picks = op.function().make(SuppressBoxes{min(max(wanted, 0), scores.dim(2))}, operands);
  const Value taken = true_positions(is_above(flattened(picks), -1));
  const Value owners = slice(coordinates_of(taken, picks.shape()), 0, 0, 2);
  return swap_axes(concat({owners, unsqueeze(gather(flattened(picks), taken, 0), 0)}, 0), 0, 1);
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
