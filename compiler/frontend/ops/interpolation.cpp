#include "compiler/frontend/ops/interpolation.h"

#include <limits>

#include "compiler/frontend/ops/sizes.h"

namespace onnxc::frontend::ops {
namespace {

Value below(Value x, double bound) { return is_below(x, bound); }
Expr below(const Expr& x, double bound) { return less(x, like(x, bound)); }

/// For tensors and for formulas. The distance `d` is not negative.
template <class T>
T filter_weight(const T& d, const Filter& filter, const T& zero) {
  if (filter.radius == 1) return maximum(1 - d, zero);
  const double a = filter.cubic_a;
  const T near = (d * (a + 2) - (a + 3)) * d * d + 1;
  const T far = (d - 1) * (d - 2) * (d - 2) * a;
  return select(below(d, 1), near, select(below(d, 2), far, zero));
}

void require_short_axis(ir::Function& function, const Dim& size) {
  require_at_most(function, size, std::numeric_limits<int32_t>::max(), "an axis is too long to interpolate");
}

/// A whole number as an i32 position, which is -1 if it is left out. A NaN counts as lying before the axis.
Expr place_on_axis(Expr whole, const Dim& size, Outside outside) {
  constexpr double largest_position = 0x1.fffffep30;
  const auto size_like = [](const Expr& model, const Dim& value) { return cast(Expr(value), model.type()); };
  const bool about_centers = outside == Outside::mirrored_at_centers;
  if (about_centers || outside == Outside::mirrored_at_edges) {
    const Expr period = size_like(whole, max(about_centers ? 2 * size - 2 : 2 * size, 1));
    // About the edges, position -1 is the mirror image of position 0.
    const Expr folded = about_centers ? apply(ScalarOp::abs, whole) : maximum(whole, -1 - whole);
    const Expr phase = Expr::apply(ScalarOp::rem, {folded, period});
    whole = minimum(phase, (about_centers ? period : period - 1) - phase);
  }
  const Expr lowest = like(whole, outside == Outside::left_out ? -1 : 0);
  const Expr bounded = select(less(lowest, whole), minimum(whole, like(whole, largest_position)), lowest);
  const Expr position = cast(bounded, ElementType::i32);
  const Expr last = size_like(position, size - 1);
  return outside == Outside::left_out ? select(less(last, position), like(position, -1), position)
                                      : minimum(position, last);
}

}  // namespace

Value to_position(Value whole) {
  constexpr auto limit = static_cast<double>(largest_dimension);
  return cast(select(is_below(unary(ScalarOp::abs, whole), limit), whole, -limit), ElementType::i64);
}

Taps taps_at(Value coordinates, const Filter& filter, Value narrowing) {
  const Dim reach =
      narrowing ? size_in(to_position(unary(ScalarOp::ceil, static_cast<double>(filter.radius) / narrowing)), "reach")
                : filter.radius;
  const Value base = unary(ScalarOp::floor, coordinates);
  const Value offsets = regroup(iota(base.function(), 2 * reach) + int_scalar(base.function(), 1 - reach),
                                joined({2 * reach}, Shape(base.rank(), 1)));
  const Value distance = cast(offsets, base.element()) - (coordinates - base);
  const Value narrowed = unary(ScalarOp::abs, times_optional(distance, narrowing));
  return {to_position(base) + offsets, filter_weight(narrowed, filter, scalar_like(base, 0))};
}

// The tables are about as large as the result, so each is one formula, with no tensors between.
Taps point_tables(ir::Function& function, const Shape& points,
                  const std::function<Expr(Formula&, const Index&)>& coordinate, int64_t radius, const Dim& size,
                  Outside outside) {
  require_short_axis(function, size);
  Formula formula(function, joined(points, {std::max<int64_t>(2 * radius, 1)}));
  const Expr given = coordinate(formula, axes_of(formula.index(), 0, std::ssize(points)));
  // Far outside, every tap is the border, but the weights would lose their meaning.
  const Expr x =
      outside == Outside::border ? minimum(maximum(given, like(given, -2)), cast(Expr(size + 1), given.type())) : given;
  if (radius == 0) {
    const Value positions = formula.finish(place_on_axis(apply(ScalarOp::round, x), size, outside));
    return {positions, formula.finish(like(x, 1))};
  }
  const Expr base = apply(ScalarOp::floor, x);
  const Expr offset = cast(Expr(formula.index(-1) + 1 - radius), x.type());
  const Expr distance = apply(ScalarOp::abs, offset - (x - base));
  const Expr is_nan = apply(ScalarOp::is_nan, distance);
  const Expr whole = outside == Outside::left_out ? select(is_nan, like(x, 0), base + offset) : base + offset;
  const Value positions = formula.finish(place_on_axis(whole, size, outside));
  const Expr weight =
      radius == 1 ? 1 - distance : select(is_nan, distance, filter_weight(distance, {radius}, like(x, 0)));
  return {positions, formula.finish(weight)};
}

Value clamp_to_axis(Value positions, const Dim& size) {
  return minimum(maximum(positions, 0), size_as(positions, size - 1));
}

Value table_positions(Value positions, const Dim& size) {
  require_short_axis(positions.function(), size);
  const Value bounded = select(is_below(positions, size_as(positions, size)), maximum(positions, -1), -1);
  return cast(bounded, ElementType::i32);
}

}  // namespace onnxc::frontend::ops
