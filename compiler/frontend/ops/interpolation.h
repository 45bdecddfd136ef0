#pragma once

#include "compiler/frontend/ops/common.h"

namespace onnxc::frontend::ops {

/// The elements of an axis that make up a value between them.
struct Taps {
  Value positions;
  Value weights;
};

struct Filter {
  /// 1 is linear and 2 cubic.
  int64_t radius = 1;
  double cubic_a = -0.75;
};

/// A float that is a whole number, as an i64 that is safe to compute with.
Value to_position(Value whole);
/// The taps come before the axes of the coordinates. The positions are i64, and not limited to the axis.
/// With `narrowing`, a scalar of at most 1, the filter is stretched by its reciprocal, and the weights need scaling.
Taps taps_at(Value coordinates, const Filter& filter, Value narrowing = {});
/// The nearest positions inside an axis.
Value clamp_to_axis(Value positions, const Dim& size);
/// Positions as the IR's tables hold them: i32, and -1 outside the axis.
Value table_positions(Value positions, const Dim& size);

/// What a tap outside its axis reads.
enum class Outside : uint8_t { left_out, border, mirrored_at_edges, mirrored_at_centers };

/// The taps of points along an axis of `size`, last, as SamplePoints takes them. A `radius` of 0 takes the nearest
/// element. With a filter, a coordinate that is not finite has no place, and makes its point NaN.
Taps point_tables(ir::Function& function, const Shape& points,
                  const std::function<Expr(Formula&, const Index&)>& coordinate, int64_t radius, const Dim& size,
                  Outside outside);

}  // namespace onnxc::frontend::ops
