#include <algorithm>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/interpolation.h"
#include "compiler/frontend/ops/sizes.h"
#include "compiler/frontend/ops/window.h"

namespace onnxc::frontend::ops {
namespace {

/// Combines the weighted elements of `x` around one point. `leading` is its index on the axes that are not sampled.
/// Each other axis has its taps, and the point's index in them. Elements outside `x` are zero.
Expr sample(Formula& formula, Value x, std::vector<Expr> leading, const std::vector<Taps>& taps,
            const std::vector<Index>& entries, ReduceKind kind = ReduceKind::sum) {
  Shape counts;
  for (const Taps& axis : taps) counts.push_back(axis.count());
  return reduce_over(kind, counts, [&](const Index& tap) {
    std::vector<Expr> index = leading;
    Expr weight = Expr::constant(x.element(), 1);
    for (size_t k = 0; k < taps.size(); ++k) {
      const Index entry = joined(entries[k], {tap[k]});
      index.push_back(formula.read(taps[k].positions, entry));
      weight = weight * cast(formula.read(taps[k].weights, entry), x.element());
    }
    return weight * read_or_zero(formula, x, index);
  });
}

Value reflect(Value positions, const Dim& size, bool about_centers) {
  const Dim period = about_centers ? 2 * size - 2 : 2 * size;
  const Value phase = map(ScalarOp::mod, {positions, size_as(positions, period)});
  return minimum(phase, size_as(positions, about_centers ? period : period - 1) - phase);
}

Taps grid_taps(const Op& op, Value normalized, const Dim& size) {
  const std::string_view mode = op.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string_view padding = op.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool corners = op.flag("align_corners");
  const Value x = corners ? (normalized + 1) / 2 * size_as(normalized, size - 1)
                          : ((normalized + 1) * size_as(normalized, size) - 1) / 2;
  // Far outside, every tap is the border, but the weights and positions would lose their meaning.
  const Value place = padding == "border" ? minimum(maximum(x, -2), size_as(x, size + 1)) : x;
  Taps taps = taps_at(place, {mode.ends_with("cubic") ? 2 : 1});
  if (mode == "nearest") {
    const Value positions = unsqueeze(to_position(unary(ScalarOp::round, place)), -1);
    taps = {positions, broadcast_to(scalar_like(x, 1), positions.shape())};
  }
  if (padding == "border") taps.positions = clamp_to_axis(taps.positions, size);
  if (padding == "reflection") taps.positions = reflect(taps.positions, size, corners);
  return taps;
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
  for (int64_t axis = 0; axis < rank; ++axis)
    taps.push_back(grid_taps(op, pick(grid, -1, rank - 1 - axis), x.dim(axis + 2)));
  Formula formula(op.function(), joined(axes_of(x.shape(), 0, 2), places));
  const std::vector<Index> entries(rank, joined({formula.index(0)}, axes_of(formula.index(), 2)));
  return cast(formula.finish(sample(formula, x, {formula.index(0), formula.index(1)}, taps, entries)), input.element());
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
  /// [regions, bins, samples, 2].
  Taps taps;
  /// [regions]: how many of the samples count.
  Value used;
};

BinSamples bin_samples(const Op& op, Value start, Value end, int64_t bins, const Dim& size) {
  const bool half_pixel = op.opset() >= 16 && op.choice("coordinate_transformation_mode",
                                                        {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const double scale = op.attribute("spatial_scale", 1.0F);
  const int64_t ratio = op.attribute("sampling_ratio", 0);
  const auto column = [&](Value edge) { return regroup(edge * scale - (half_pixel ? 0.5 : 0), {edge.dim(0), 1, 1}); };
  const Value extent = column(end) - column(start);
  const Value bin = (half_pixel ? extent : maximum(extent, 1)) / static_cast<double>(bins);
  const Value used =
      ratio > 0 ? broadcast_to(size_as(bin, ratio), bin.shape()) : maximum(unary(ScalarOp::ceil, bin), 0);
  const Dim most = ratio > 0 ? ratio : size_in(to_position(maximum(reduce(ReduceKind::max, used, {0}), 0)), "samples");
  const auto counting = [&](const Dim& count) { return cast(iota(op.function(), count), bin.element()); };
  const Value x = column(start) + unsqueeze(counting(bins), 1) * bin + (counting(most) + 0.5) * bin / maximum(used, 1);
  Taps taps = taps_at(clamp_to_axis(x, size), {});
  const Value inside = both(is_at_most(scalar_like(x, -1), x), is_at_most(x, size_as(x, size)));
  taps.weights = select(unsqueeze(inside, -1), taps.weights, 0);
  return {taps, cast(flattened(used), ElementType::i64)};
}

Value roi_align(Op& op) {
  const Value x = widened(op.input(0, 4));
  const Value batches = op.input(2, 1);
  const Value regions =
      with_shape(cast(op.input(1), x.element()), {batches.dim(0), 4}, "there must be a box for each batch index");
  const Ints bins = {op.attribute("output_height", 1), op.attribute("output_width", 1)};
  if (std::ranges::min(bins) < 1) fail("the output size must be positive");
  const BinSamples rows = bin_samples(op, pick(regions, 1, 1), pick(regions, 1, 3), bins[0], x.dim(2));
  const BinSamples columns = bin_samples(op, pick(regions, 1, 0), pick(regions, 1, 2), bins[1], x.dim(3));
  const ReduceKind kind = op.choice("mode", {"avg", "max"}) == "avg" ? ReduceKind::sum : ReduceKind::max;
  Formula formula(op.function(), {batches.dim(0), x.dim(1), bins[0], bins[1]});
  const Dim& region = formula.index(0);
  const Expr used_rows = formula.read(rows.used, {region});
  const Expr used_columns = formula.read(columns.used, {region});
  const std::vector<Expr> leading = {checked_index(formula.read(batches, {region}), x.dim(0)), formula.index(1)};
  const Expr total =
      reduce_over(kind, {rows.taps.positions.dim(2), columns.taps.positions.dim(2)}, [&](const Index& point) {
        const std::vector<Index> entries = {{region, formula.index(2), point[0]}, {region, formula.index(3), point[1]}};
        return select(less(point[0], used_rows) && less(point[1], used_columns),
                      sample(formula, x, leading, {rows.taps, columns.taps}, entries, kind),
                      Expr::constant(identity_of(kind, x.element())));
      });
  const Expr count = cast(used_rows * used_columns, x.element());
  const Expr result = select(equal(count, like(count, 0)), count, kind == ReduceKind::sum ? total / count : total);
  return cast(formula.finish(result), op.input(0).element());
}

/// The sampled input of each tap: [N, C, kernel..., places...].
Value deformed_columns(Op& op, Value x, const Window& window) {
  const int64_t rank = window.rank();
  const Dim groups = op.attribute("offset_group", 1);
  const Dim group_size = exact_div(op.function(), x.dim(1), groups, "the channels must divide into the offset groups");
  const Shape points = joined(joined({x.dim(0), groups}, window.kernel), window.places);
  const auto per_point = [&](size_t k, int64_t values) {
    const Shape shape = joined({x.dim(0), groups * product(window.kernel) * values}, window.places);
    const Value given =
        with_shape(widened(op.input(k)), shape, "the offsets and the mask must fit the kernel and the output");
    return regroup(given, {x.dim(0) * groups * product(window.kernel), values, product(window.places)});
  };
  std::vector<Taps> taps;
  for (int64_t axis = 0; axis < rank; ++axis) {
    Formula regular(op.function(), points);
    const Dim source = window.source(axes_of(regular.index(), 2 + rank), axes_of(regular.index(), 2, 2 + rank))[axis];
    const Value offset = regroup(pick(per_point(2, rank), 1, axis), points);
    taps.push_back(taps_at(regular.finish(cast(Expr(source), x.element())) + offset, {}));
  }
  Formula formula(op.function(), replacing(points, 1, x.dim(1)));
  const Index point = replacing(formula.index(), 1, floor_div(formula.index(1), group_size));
  const Expr value = sample(formula, x, {formula.index(0), formula.index(1)}, taps, std::vector<Index>(rank, point));
  return formula.finish(op.optional_input(4) ? value * formula.read(regroup(per_point(4, 1), points), point) : value);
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
