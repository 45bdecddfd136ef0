#include <algorithm>
#include <limits>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/interpolation.h"
#include "compiler/frontend/ops/sizes.h"

namespace onnxc::frontend::ops {
namespace {

/// The bins of all regions along one axis of the image.
struct Bins {
  /// [regions, bins] each.
  Value starts;
  Value sizes;
  Dim longest;
};

/// Ties round away from zero.
Value nearest_pixel(Value coordinate, double scale) {
  const Value x = cast(coordinate * scale, ElementType::f64);
  return unsqueeze(to_position(unary(ScalarOp::floor, unary(ScalarOp::abs, x) + 0.5) * unary(ScalarOp::sign, x)), 1);
}

/// `first` and `last` are pixels, both inside the region.
Bins bins_between(Value first, Value last, int64_t count, const Dim& size) {
  const Value length = as_f32(maximum(last - first + 1, 1)) / static_cast<double>(count);
  const Value numbers = as_f32(iota(first.function(), count));
  const auto edge = [&](ScalarOp rounding, Value number) {
    return minimum(maximum(first + to_position(unary(rounding, number * length)), 0), size_as(first, size));
  };
  const Value starts = edge(ScalarOp::floor, numbers);
  const Value sizes = edge(ScalarOp::ceil, numbers + 1) - starts;
  return {starts, sizes, size_in(maximum(reduce(ReduceKind::max, sizes, {0, 1}), 0), "bin_size")};
}

Value max_roi_pool(Op& op) {
  const Value x = widened(op.input(0, 4));
  require_float(x);
  const Value regions = with_shape(as_f32(op.input(1, 2)), {op.input(1).dim(0), 5},
                                   "a region must be a batch index and four coordinates");
  const Ints& pooled = op.required<Ints>("pooled_shape");
  if (pooled.size() != 2 || std::ranges::min(pooled) < 1) fail("attribute \"pooled_shape\" must be two positive sizes");
  const double scale = op.attribute("spatial_scale", 1.0F);
  const auto bins = [&](int64_t column, int64_t axis) {
    const Value first = nearest_pixel(pick(regions, 1, column), scale);
    return bins_between(first, nearest_pixel(pick(regions, 1, column + 2), scale), pooled[axis], x.dim(2 + axis));
  };
  const Bins rows = bins(2, 0);
  const Bins columns = bins(1, 1);
  // With channels last, all lanes of a vector have the same window.
  const Value image = move_axis(x, 1, 3);
  Formula formula(op.function(), {regions.dim(0), pooled[0], pooled[1], x.dim(1)});
  const Dim& region = formula.index(0);
  const Expr given = formula.read(to_position(pick(regions, 1, 0)), {region});
  const Expr batch = Expr::checked(in_bounds(given, x.dim(0)), given, "the batch index of a region is out of range");
  const auto of_row = [&](Value table) { return formula.read(table, {region, formula.index(1)}); };
  const auto of_column = [&](Value table) { return formula.read(table, {region, formula.index(2)}); };
  const Expr lowest = Expr::constant(x.element(), -std::numeric_limits<double>::infinity());
  const Expr largest = Expr::reduce(ReduceKind::max, rows.longest, [&](const Dim& row) {
    const Expr of_line = Expr::reduce(ReduceKind::max, columns.longest, [&](const Dim& column) {
      const Expr pixel = formula.read_at(
          image, {batch, of_row(rows.starts) + row, of_column(columns.starts) + column, formula.index(3)});
      return select(less(column, of_column(columns.sizes)), pixel, lowest);
    });
    return select(less(row, of_row(rows.sizes)), of_line, lowest);
  });
  const Expr has_pixels = less(Dim(0), minimum(of_row(rows.sizes), of_column(columns.sizes)));
  return cast(move_axis(formula.finish(select(has_pixels, largest, like(largest, 0))), 3, 1), op.input(0).element());
}

}  // namespace

void add_roi_pool(Table& table) { table.add("MaxRoiPool", since(1), max_roi_pool); }

}  // namespace onnxc::frontend::ops
