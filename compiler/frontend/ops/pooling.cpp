#include "compiler/frontend/ops/pooling.h"

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/indexing.h"
#include "compiler/frontend/ops/sizes.h"
#include "compiler/frontend/ops/window.h"

namespace onnxc::frontend::ops {
namespace {

/// A longer window takes no more steps than the input is long. Exporters write global pooling with huge ones.
constexpr int64_t longest_whole_window = 16;
/// Storing an element and loading it again in another kernel takes about as long as this many steps of a window.
constexpr double steps_for_round_trip = 8;

Shape spatial(Value x) {
  require_rank_at_least(x, 3);
  return axes_of(x.shape(), 2);
}

Ints spatial_axes(Value x) { return axis_range(2, 2 + std::ssize(spatial(x))); }

Window pool_window(const Op& op, Value x) {
  return {op, to_shape(op.required<Ints>("kernel_shape")), spatial(x), op.flag("ceil_mode")};
}

/// Combines `tap(formula, index)` over each window, for the indices into `x` that are not padding.
Value pool(ReduceKind kind, Value x, const Window& window, const std::function<Expr(Formula&, const Index&)>& tap) {
  Formula formula(x.function(), joined(axes_of(x.shape(), 0, 2), window.places));
  const Index start = window.source(axes_of(formula.index(), 2), Index(window.rank(), 0));
  Shape steps = window.kernel;
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    if (window.dilations[axis] == 1 && steps[axis].range().min > longest_whole_window)
      steps[axis] = min(steps[axis], x.dim(axis + 2));
  }
  return formula.finish(reduce_over(kind, steps, [&](const Index& offset) {
    Index source = window.source(axes_of(formula.index(), 2), offset);
    Expr inside = truth(true);
    for (int64_t axis = 0; axis < window.rank(); ++axis) {
      if (steps[axis] == window.kernel[axis]) continue;
      source[axis] = max(start[axis], 0) + offset[axis];
      inside = inside && less(source[axis], start[axis] + window.kernel[axis]);
    }
    const Expr value = tap(formula, joined(axes_of(formula.index(), 0, 2), source));
    inside = inside && all_in_bounds(as_exprs(source), spatial(x));
    return select(inside, value, Expr::constant(identity_of(kind, value.type())));
  }));
}

Value pool_at_once(ReduceKind kind, Value x, const Window& window) {
  return pool(kind, x, window, [&](Formula& formula, const Index& index) { return formula.read(x, index); });
}

/// Whether going axis by axis takes at most half the steps. Each axis leaves fewer places for the next, by its stride.
bool is_worth_separating(const Window& window) {
  double at_once = 1;
  double apart = 0;
  double places = 1;
  for (int64_t axis = window.rank() - 1; axis >= 0; --axis) {
    const auto taps = static_cast<double>(window.kernel[axis].range().min);
    if (taps > 1) apart += places * (taps + (at_once > 1 ? steps_for_round_trip : 0));
    at_once *= taps;
    places *= static_cast<double>(window.strides[axis]);
  }
  return apart > 0 && 2 * apart <= at_once;
}

Value pool(ReduceKind kind, Value x, const Window& window) {
  if (!is_worth_separating(window)) return pool_at_once(kind, x, window);
  for (int64_t axis = 0; axis < window.rank(); ++axis) x = pool_at_once(kind, x, window.along(axis, spatial(x)));
  return x;
}

/// The position in `x` of the first element of each window that is its maximum.
Value max_positions(Value x, Value maxima, const Window& window, bool column_major) {
  const Value first = pool(ReduceKind::min, x, window, [&](Formula& formula, const Index& index) {
    const Expr value = formula.read(x, index);
    const Expr is_maximum = equal(value, formula.read(maxima, formula.index())) || !equal(value, value);
    return select(is_maximum, flatten_index(index, x.shape()), product(x.shape()));
  });
  if (!column_major) return first;
  const auto count = [&](const Dim& size) { return int_scalar(x.function(), size); };
  Value result = first / count(product(spatial(x)));
  for (int64_t axis = x.rank() - 1; axis >= 2; --axis) {
    const Value coordinate =
        map(ScalarOp::mod, {first / count(product(axes_of(x.shape(), axis + 1))), count(x.dim(axis))});
    result = result * count(x.dim(axis)) + coordinate;
  }
  return result;
}

Values max_pool(Op& op) {
  const Value x = op.input(0);
  const Window window = pool_window(op, x);
  const Value maxima = pool(ReduceKind::max, x, window);
  return {maxima, op.wants_output(1) ? max_positions(x, maxima, window, op.flag("storage_order")) : Value()};
}

/// How many taps of the window at `place` fall from `low` up to but not including `high`.
Dim taps_between(const Window& window, int64_t axis, const Dim& place, const Dim& low, const Dim& high) {
  const Dim start = place * window.strides[axis] - window.before[axis];
  const int64_t dilation = window.dilations[axis];
  return max(min(ceil_div(high - start, dilation), window.kernel[axis]) - max(ceil_div(low - start, dilation), 0), 0);
}

Value lp_norm(Op& op, const std::function<Value(Value)>& sum) {
  const Value x = widened(op.input(0));
  require_float(x);
  const double p = op.opset() < 2 ? op.attribute("p", 2.0F) : static_cast<double>(op.attribute("p", 2));
  const Value total = sum(map(ScalarOp::pow, {unary(ScalarOp::abs, x), scalar_like(x, p)}));
  return cast(map(ScalarOp::pow, {total, scalar_like(x, 1 / p)}), op.input(0).element());
}

Value max_unpool(Op& op) {
  const Value x = op.input(0);
  const Window window(op, to_shape(op.required<Ints>("kernel_shape")));
  if (std::ssize(spatial(x)) != window.rank()) fail("kernel_shape does not fit {}", x.type().to_string());
  Shape shape = x.shape();
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    shape[axis + 2] =
        (x.dim(axis + 2) - 1) * window.strides[axis] + window.span(axis) - window.before[axis] - window.after[axis];
    require_at_most(op.function(), 0, shape[axis + 2], "the padding is larger than the output");
  }
  // The indices count in the output as it is asked for.
  if (const Value given = op.optional_input(2)) shape = sizes_in(given, "output_shape");
  if (std::ssize(shape) != x.rank()) fail("output_shape must have a size for each axis");
  Formula formula(op.function(), x.shape());
  const Value indices = with_shape(op.input(1), x.shape(), "the indices must have the shape of the input");
  const Value positions = formula.finish(checked_index(formula.read(indices, formula.index()), product(shape)));
  return scatter(zeros(op.function(), x.element(), shape), positions, x);
}

}  // namespace

Value average_pool(const Op& op, Value input) {
  const Value x = widened(input);
  require_float(x);
  const Window window = pool_window(op, x);
  const bool counts_padding = op.flag("count_include_pad");
  // With a factor for each axis, a kernel counts along that axis alone.
  Value divisor;
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    Shape shape(window.rank(), 1);
    shape[axis] = window.places[axis];
    Formula formula(op.function(), shape);
    const Dim low = counts_padding ? -window.before[axis] : 0;
    const Dim high = x.dim(axis + 2) + (counts_padding ? window.after[axis] : 0);
    const Dim count = max(taps_between(window, axis, formula.index(axis), low, high), 1);
    const Value taps = count.index_mask() == 0 ? int_scalar(op.function(), count) : formula.finish(count);
    divisor = divisor ? divisor * cast(taps, x.element()) : cast(taps, x.element());
  }
  return cast(pool(ReduceKind::sum, x, window) / divisor, input.element());
}

Value global_average_pool(Value input) { return cast(mean(widened(input), spatial_axes(input)), input.element()); }

void add_pooling(Table& table) {
  table.add("MaxPool", since(1), max_pool);
  table.add("AveragePool", since(1), [](Op& op) { return average_pool(op, op.input(0)); });
  table.add("LpPool", since(2),
            [](Op& op) { return lp_norm(op, [&](Value x) { return pool(ReduceKind::sum, x, pool_window(op, x)); }); });
  table.add("GlobalAveragePool", since(1), [](Op& op) { return global_average_pool(op.input(0)); });
  table.add("GlobalMaxPool", since(1),
            [](Op& op) { return reduce(ReduceKind::max, op.input(0), spatial_axes(op.input(0))); });
  table.add("GlobalLpPool", since(2),
            [](Op& op) { return lp_norm(op, [](Value x) { return reduce(ReduceKind::sum, x, spatial_axes(x)); }); });
  table.add("MaxUnpool", since(9), max_unpool).shaped_by({2});
}

}  // namespace onnxc::frontend::ops
