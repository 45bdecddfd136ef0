#include "compiler/frontend/ops/interpolation.h"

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
  const Value x = unsqueeze(coordinates, -1);
  const Value base = unary(ScalarOp::floor, x);
  const Value offsets = iota(x.function(), 2 * reach) + int_scalar(x.function(), 1 - reach);
  const Value distance = cast(offsets, x.element()) - (x - base);
  return {to_position(base) + offsets, filter_weight(times_optional(distance, narrowing), filter)};
}

Value clamp_to_axis(Value positions, const Dim& size) {
  return minimum(maximum(positions, 0), size_as(positions, size - 1));
}

}  // namespace onnxc::frontend::ops
