#include <algorithm>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/interpolation.h"
#include "compiler/frontend/ops/sizes.h"
#include "compiler/frontend/ops/window.h"

namespace onnxc::frontend::ops {
namespace {

/// `choice` says which image each group of points reads. Each spatial axis has its tables.
Value sample(Value images, Value choice, const std::vector<Taps>& tables, ReduceKind kind = ReduceKind::sum) {
  Values operands{images, choice};
  for (const Taps& taps : tables)
    operands.insert(operands.end(), {taps.positions, cast(taps.weights, images.element())});
  return images.function().make(ir::SamplePoints{kind}, operands);
}

/// For the axis of `size` whose normalized coordinates are in `column` of the grid.
Taps grid_tables(const Op& op, Value grid, int64_t column, const Dim& size) {
  const std::string_view mode = op.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string_view padding = op.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool corners = op.flag("align_corners");
  const auto coordinate = [&](Formula& formula, const Index& point) {
    const Expr from_zero = formula.read(grid, joined(point, {column})) + 1;
    return corners ? from_zero * 0.5 * cast(Expr(size - 1), grid.element())
                   : (from_zero * cast(Expr(size), grid.element()) - 1) * 0.5;
  };
  const Outside mirrored = corners ? Outside::mirrored_at_centers : Outside::mirrored_at_edges;
  const Outside outside = padding == "zeros" ? Outside::left_out : padding == "border" ? Outside::border : mirrored;
  const int64_t radius = mode == "nearest" ? 0 : mode.ends_with("cubic") ? 2 : 1;
  return point_tables(op.function(), axes_of(grid.shape(), 0, grid.rank() - 1), coordinate, radius, size, outside);
}

Value grid_sample(Op& op) {
  const Value input = op.input(0);
  const Value x = is_float(input.element()) ? widened(input) : cast(input, ElementType::f64);
  require_rank_at_least(x, 3);
  const int64_t rank = x.rank() - 2;
  const Shape places = axes_of(op.input(1, x.rank()).shape(), 1, rank + 1);
  const Value grid =
      with_shape(widened(op.input(1)), joined(joined({x.dim(0)}, places), {rank}), "the grid does not fit the input");
  std::vector<Taps> taps;
  for (int64_t axis = 0; axis < rank; ++axis) taps.push_back(grid_tables(op, grid, rank - 1 - axis, x.dim(axis + 2)));
  return cast(sample(x, iota(op.function(), x.dim(0)), taps), input.element());
}

Value affine_grid(Op& op) {
  const Shape size = sizes_in(op.input(1), "size");
  const int64_t rank = std::ssize(size) - 2;
  if (rank != 2 && rank != 3) fail("size must have 4 or 5 elements, not {}", size.size());
  const Value theta = with_shape(widened(op.input(0)), {size[0], rank, rank + 1}, "theta does not fit size");
  Formula formula(op.function(), joined(joined({size[0]}, axes_of(size, 2)), {rank}));
  const auto real = [&](const Dim& value) { return cast(Expr(value), theta.element()); };
  const auto factor = [&](int64_t column) {
    return formula.read(theta, {formula.index(0), formula.index(-1), column});
  };
  Expr total = factor(rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Dim& length = size[axis + 2];
    const Dim twice = 2 * formula.index(axis + 1);
    const Expr from_zero =
        op.flag("align_corners") ? real(twice) / real(max(length - 1, 1)) : real(twice + 1) / real(length);
    total = total + factor(rank - 1 - axis) * (from_zero - 1);
  }
  return cast(formula.finish(total), op.input(0).element());
}

/// The samples of each bin along one axis of each region.
struct BinSamples {
  /// [regions, bins, 2 * samples].
  Taps taps;
  /// [regions, 1]: how many of the samples count.
  Value used;
};

BinSamples bin_samples(const Op& op, Value start, Value end, int64_t bins, const Dim& size, ReduceKind kind) {
  const bool half_pixel = op.opset() >= 16 && op.choice("coordinate_transformation_mode",
                                                        {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const double scale = op.attribute("spatial_scale", 1.0F);
  const int64_t ratio = op.attribute("sampling_ratio", 0);
  const auto column = [&](Value edge) { return regroup(edge * scale - (half_pixel ? 0.5 : 0), {edge.dim(0), 1}); };
  const Value extent = column(end) - column(start);
  const Value bin = (half_pixel ? extent : maximum(extent, 1)) / static_cast<double>(bins);
  const Value used =
      ratio > 0 ? broadcast_to(size_as(bin, ratio), bin.shape()) : maximum(unary(ScalarOp::ceil, bin), 0);
  const Dim most = ratio > 0 ? ratio : size_in(to_position(maximum(reduce(ReduceKind::max, used, {0}), 0)), "samples");
  const auto counting = [&](const Dim& count) { return cast(iota(op.function(), count), bin.element()); };
  const Value number = regroup(counting(most), {most, 1, 1});
  const Value divisor = maximum(used, 1);
  const Value x = column(start) + counting(bins) * bin + (number + 0.5) * bin / divisor;
  const Taps taps = taps_at(clamp_to_axis(x, size), {});
  const Value inside = both(is_at_most(scalar_like(x, -1), x), is_at_most(x, size_as(x, size)));
  const Value weights = select(inside, kind == ReduceKind::sum ? taps.weights / divisor : taps.weights, 0);
  const Value positions = select(is_below(number, used), clamp_to_axis(taps.positions, size), -1);
  const auto table = [&](Value entries) { return move_axis(regroup(entries, {2 * most, bin.dim(0), bins}), 0, -1); };
  return {{table_positions(table(positions), size), table(weights)}, used * size_as(used, min(size, 1))};
}

Value roi_align(Op& op) {
  const Value x = widened(op.input(0, 4));
  const Value batches = op.input(2, 1);
  const Value regions =
      with_shape(cast(op.input(1), x.element()), {batches.dim(0), 4}, "there must be a box for each batch index");
  const Ints bins = {op.attribute("output_height", 1), op.attribute("output_width", 1)};
  if (std::ranges::min(bins) < 1) fail("the output size must be positive");
  const ReduceKind kind = op.choice("mode", {"avg", "max"}) == "avg" ? ReduceKind::sum : ReduceKind::max;
  const BinSamples rows = bin_samples(op, pick(regions, 1, 1), pick(regions, 1, 3), bins[0], x.dim(2), kind);
  const BinSamples columns = bin_samples(op, pick(regions, 1, 0), pick(regions, 1, 2), bins[1], x.dim(3), kind);
  const auto across = [](const Taps& taps, int64_t axis) {
    return Taps{unsqueeze(taps.positions, axis), unsqueeze(taps.weights, axis)};
  };
  Formula choice(op.function(), batches.shape());
  Value y = sample(x, choice.finish(checked_index(choice.read(batches, choice.index()), x.dim(0))),
                   {across(rows.taps, 2), across(columns.taps, 1)}, kind);
  if (kind == ReduceKind::max) y = select(regroup(is_above(rows.used * columns.used, 0), {y.dim(0), 1, 1, 1}), y, 0);
  return cast(y, op.input(0).element());
}

/// The sampled input of each tap: [N * offset groups, their channels, kernel..., places...].
Value deformed_columns(Op& op, Value x, const Window& window) {
  const int64_t rank = window.rank();
  const Dim groups = op.attribute("offset_group", 1);
  const Dim group_size = exact_div(op.function(), x.dim(1), groups, "the channels must divide into the offset groups");
  const Shape points = joined(joined({x.dim(0) * groups}, window.kernel), window.places);
  const auto per_point = [&](size_t k, int64_t values) {
    const Shape shape = joined({x.dim(0), groups * product(window.kernel) * values}, window.places);
    const Value given =
        with_shape(widened(op.input(k)), shape, "the offsets and the mask must fit the kernel and the output");
    return regroup(given, {x.dim(0) * groups * product(window.kernel), values, product(window.places)});
  };
  std::vector<Taps> taps;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Value offsets = regroup(pick(per_point(2, rank), 1, axis), points);
    const auto coordinate = [&](Formula& formula, const Index& point) {
      const Dim regular = window.source(axes_of(point, 1 + rank), axes_of(point, 1, 1 + rank))[axis];
      return cast(Expr(regular), x.element()) + formula.read(offsets, point);
    };
    taps.push_back(point_tables(op.function(), points, coordinate, 1, x.dim(axis + 2), Outside::left_out));
  }
  if (op.optional_input(4)) taps[0].weights = taps[0].weights * regroup(per_point(4, 1), joined(points, {1}));
  const Value images = regroup(x, joined({points[0], group_size}, axes_of(x.shape(), 2)));
  return sample(images, iota(op.function(), points[0]), taps);
}

Value deform_conv(Op& op) {
  const Value x = widened(op.input(0));
  require_rank_at_least(x, 3);
  const Value weights = widened(with_kernel_shape(op, op.input(1, x.rank())));
  const Window window(op, axes_of(weights.shape(), 2), axes_of(x.shape(), 2));
  const Dim groups = op.attribute("group", 1);
  const Dim outputs = exact_div(op.function(), weights.dim(0), groups, "the outputs must divide into the groups");
  require_equal(op.function(), x.dim(1), weights.dim(1) * groups, "the input's channels must match the weights");
  const Dim depth = product(axes_of(weights.shape(), 1));
  const Value columns = regroup(deformed_columns(op, x, window), {x.dim(0), groups, depth, product(window.places)});
  const Value y = regroup(matmul(regroup(weights, {groups, outputs, depth}), columns),
                          joined({x.dim(0), weights.dim(0)}, window.places));
  return cast(plus_optional(y, along_axis(widened(op.optional_input(3)), y, 1)), op.input(0).element());
}

}  // namespace

void add_sampling(Table& table) {
  table.add("GridSample", since(16), grid_sample);
  table.add("GridSample", microsoft, grid_sample);
  table.add("AffineGrid", since(20), affine_grid).shaped_by({1});
  table.add("RoiAlign", since(10), roi_align);
  table.add("DeformConv", since(19), deform_conv);
}

}  // namespace onnxc::frontend::ops
