#include "compiler/frontend/ops/interpolation.h"

#include <limits>

#include "compiler/frontend/ops/sizes.h"

namespace onnxc::frontend::ops {
namespace {

Value filter_weight(Value distance, const Filter& filter) {
  const Value d = unary(ScalarOp::abs, distance);
  if (filter.radius == 1) return maximum(1 - d, 0);
  const double a = filter.cubic_a;
  const Value near = (d * (a + 2) - (a + 3)) * d * d + 1;
  const Value far = (d - 1) * (d - 2) * (d - 2) * a;
  return select(is_below(d, 1), near, select(is_below(d, 2), far, 0));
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
  return {to_position(base) + offsets, filter_weight(times_optional(distance, narrowing), filter)};
}

Value clamp_to_axis(Value positions, const Dim& size) {
  return minimum(maximum(positions, 0), size_as(positions, size - 1));
}

Value table_positions(Value positions, const Dim& size) {
  require_at_most(positions.function(), size, std::numeric_limits<int32_t>::max(),
                  "an axis is too long to interpolate");
  const Value bounded = select(is_below(positions, size_as(positions, size)), maximum(positions, -1), -1);
  return cast(bounded, ElementType::i32);
}

}  // namespace onnxc::frontend::ops
