#include "backends/cpu/passes/winograd_scheme.h"

#include <algorithm>
#include <cmath>

#include "compiler/ir/build.h"
#include "compiler/ir/formula.h"
#include "passes/analysis/open_sizes.h"
#include "passes/lower/layouts.h"
#include "passes/lower/packed_forms.h"

namespace onnxc::passes {
namespace {

using namespace ir;
using Index = std::vector<Dim>;

/// From memory, measured on Zen 3.
constexpr double cycles_per_weight_byte = 0.25;
constexpr double required_share = 0.85;
/// With fewer channels on either side, the products along one axis are too short for the microkernel.
constexpr int64_t fewest_channels = 32;
/// For each vector that a transform along one axis gives, beside its products.
constexpr double vector_cycles = 4;

/// Has the element type of `like`.
Value matrix(Value like, int64_t rows, int64_t columns, const WinogradScheme::Matrix& entry) {
  Tensor entries = Tensor::zeros(like.element(), {rows, columns});
  for (int64_t k = 0; k < entries.size(); ++k)
    entries.set(k, Scalar::from_double(like.element(), entry(k / columns, k % columns)));
  return constant(like.function(), entries);
}

/// In plain operations, which the interpreter runs fast when it makes the weights.
Value transform_weights(const WinogradScheme& scheme, Value weights, int64_t axis) {
  Values rows;
  for (int64_t k = 0; k < scheme.span(); ++k) {
    Value sum;
    for (int64_t tap = 0; tap < scheme.taps; ++tap) {
      if (scheme.weights(k, tap) == 0) continue;
      const Value term = slice(weights, axis, tap, 1) * scheme.weights(k, tap);
      sum = sum ? sum + term : term;
    }
    rows.push_back(sum);
  }
  return concat(rows, axis);
}

/// Along both axes, for weights that come at run time: one product, after they are packed and while they are small.
Value transform_panels(const WinogradScheme& scheme, Value packed) {
  const int64_t taps = scheme.taps * scheme.taps;
  const int64_t points = scheme.span() * scheme.span();
  const Value both_axes = matrix(packed, points, taps, [&](int64_t point, int64_t tap) {
    return scheme.weights(point / scheme.span(), tap / scheme.taps) *
           scheme.weights(point % scheme.span(), tap % scheme.taps);
  });
  const Dim inputs = floor_div(packed.dim(2), taps);
  return reshape(matmul(both_axes, reshape(packed, {packed.dim(1), taps, inputs * packed.dim(3)})),
                 {1, packed.dim(1), points * inputs, packed.dim(3)});
}

/// The zeros are spelled out: weight work that grows a tensor much would be left for run time.
Value with_zero_taps(Value weights, int64_t axis, const Dim& length) {
  Ints added;
  for (const Dim& size : weights.shape()) added.push_back(size.value());
  added[axis] = length.value() - added[axis];
  if (added[axis] == 0) return weights;
  return concat({weights, constant(weights.function(), Tensor::zeros(weights.element(), added))}, axis);
}

/// A tensor of `shape`, each element of which is a row of `coefficients` times as many others.
Value combine(Value coefficients, const Shape& shape, const std::function<Dim(const Index&)>& row,
              const std::function<Expr(Formula&, const Index&, const Dim&)>& term) {
  Formula formula(coefficients.function(), shape);
  return formula.finish(Expr::reduce(ReduceKind::sum, coefficients.dim(1), [&](const Dim& k) {
    const Expr coefficient = formula.read(coefficients, {row(formula.index()), k});
    return coefficient * term(formula, formula.index(), k);
  }));
}

Expr read_padded(Formula& formula, Value x, const Index& at, int64_t axis) {
  return select(in_bounds(at[axis], x.dim(axis)), formula.read(x, at), Expr::constant(x.element(), 0));
}

/// The tiles along one axis. With a dilation, a tile takes outputs that far apart, and so many tiles interleave.
struct Tiling {
  int64_t tile;
  int64_t dilation;

  [[nodiscard]] Dim count(const Dim& outputs) const { return ceil_div(outputs, tile * dilation) * dilation; }
  /// Where input `k` of a tile lies, in the padded input.
  [[nodiscard]] Dim source(const Dim& number, const Dim& k) const {
    return (floor_div(number, dilation) * tile + k) * dilation + mod(number, dilation);
  }
  [[nodiscard]] Dim tile_of(const Dim& output) const {
    return floor_div(output, tile * dilation) * dilation + mod(output, dilation);
  }
  [[nodiscard]] Dim place_of(const Dim& output) const { return mod(floor_div(output, dilation), tile); }
};

/// What both cost models share. The gain is least on a small batch.
class Estimate {
 public:
  Estimate(const WinogradScheme& scheme, const Node& conv, const TargetFacts& target)
      : scheme_(scheme),
        weights_(conv.operand(1).shape()),
        shape_(conv.result().shape()),
        groups_(static_cast<double>(conv.as<Conv>()->groups)),
        lanes_(static_cast<double>(target.lanes)) {}

  /// The rows of the product, if the result had these spatial sizes.
  [[nodiscard]] double rows(std::span<const Dim> sizes) const {
    double count = std::max(low_estimate(shape_[0]), 1.0);
    for (const Dim& size : sizes) count *= typical(size);
    return count;
  }

  /// With `tiles` rows that each meet `matrices` matrices, and the cycles for a vector of a tile's channels.
  [[nodiscard]] WinogradGain gain(double tiles, double matrices, double input_cycles, double output_cycles) const {
    const double taps = typical(product(std::span(weights_).subspan(2)));
    const double inputs = typical(weights_[1]);
    const double outputs = typical(weights_[0]);
    const auto product_cycles = [&](double count) {
      return inputs * outputs *
             std::max(count / (scheme_.products_per_lane * lanes_), scheme_.weight_bytes * cycles_per_weight_byte);
    };
    const double transforms =
        groups_ * std::ceil(inputs / lanes_) * input_cycles + std::ceil(outputs / lanes_) * output_cycles;
    const double direct = taps * product_cycles(rows(std::span(shape_).subspan(2)));
    return {required_share * direct - matrices * product_cycles(tiles) - tiles * transforms,
            (matrices - taps) * inputs * outputs * scheme_.weight_bytes};
  }

 private:
  const WinogradScheme& scheme_;
  const Shape& weights_;
  const Shape& shape_;
  double groups_;
  double lanes_;
};

}  // namespace

WinogradGain winograd_gain(const WinogradScheme& scheme, const Node& conv, const TargetFacts& target) {
  const Conv& op = *conv.as<Conv>();
  const Shape& weights = conv.operand(1).shape();
  if (op.groups != 1 || op.strides != Ints{1, 1} || !static_sizes(weights) || weights[2] != scheme.taps ||
      weights[3] != scheme.taps) {
    return {};
  }
  const Shape& shape = conv.result().shape();
  const Estimate estimate(scheme, conv, target);
  const Shape tiles{Tiling{scheme.tile, op.dilations[0]}.count(shape[2]),
                    Tiling{scheme.tile, op.dilations[1]}.count(shape[3])};
  return estimate.gain(estimate.rows(tiles), static_cast<double>(scheme.span() * scheme.span()), scheme.input_cycles,
                       scheme.output_cycles);
}

bool winograd_pays(const WinogradScheme& scheme, const Node& conv, const TargetFacts& target) {
  return !target.prefer_size && winograd_gain(scheme, conv, target).cycles > 0;
}

Value packed_winograd_conv(const WinogradScheme& scheme, const Conv& op, Value input, Value weights, bool are_fixed,
                           const TargetFacts& target) {
  const auto packed_by_tap = [&](Value square) {
    return pack(reshape(square, {1, square.dim(0) * square.dim(1) * square.dim(2), square.dim(3)}), target);
  };
  const Value taps = taps_first(weights);
  const Value packed = are_fixed ? packed_by_tap(transform_weights(scheme, transform_weights(scheme, taps, 0), 1))
                                 : transform_panels(scheme, packed_by_tap(taps));
  return input.function().make(PackedConv{{scheme.taps, scheme.taps},
                                          op.strides,
                                          op.dilations,
                                          op.pads_before,
                                          op.pads_after,
                                          weights.dim(0).value(),
                                          Expr::accumulator()},
                               {input, packed});
}

Value winograd_conv(const WinogradScheme& scheme, const Conv& op, Value input, Value weights, const Shape& shape) {
  const int64_t tile = scheme.tile;
  const int64_t span = scheme.span();
  const Tiling vertical{tile, op.dilations[0]};
  const Tiling horizontal{tile, op.dilations[1]};
  const Dim& batch = shape[0];
  const Dim& channels = input.dim(3);
  const Dim down = vertical.count(shape[1]);
  const Dim across = horizontal.count(shape[2]);

  const Value into = matrix(input, span, span, scheme.input);
  const Value columns = combine(
      into, {batch, down, span, input.dim(2), channels}, [](const Index& i) { return i[2]; },
      [&](Formula& formula, const Index& i, const Dim& k) {
        return read_padded(formula, input, {i[0], vertical.source(i[1], k) - op.pads_before[0], i[3], i[4]}, 1);
      });
  const Value tiles = combine(
      into, {span, span, batch, down, across, channels}, [](const Index& i) { return i[1]; },
      [&](Formula& formula, const Index& i, const Dim& k) {
        return read_padded(formula, columns, {i[2], i[3], i[0], horizontal.source(i[4], k) - op.pads_before[1], i[5]},
                           3);
      });
  const Value products = reshape(scheme.multiply(reshape(tiles, {span, span, batch * down * across, channels}),
                                                 transform_weights(scheme, transform_weights(scheme, weights, 0), 1)),
                                 {span, span, batch, down, across, shape[3]});

  const Value back = matrix(products, tile, span, scheme.output);
  // The rows of tiles are outermost, so that bands of them can end here.
  const Value rows = combine(
      back, {batch, down, span, across, tile, shape[3]}, [](const Index& i) { return i[4]; },
      [&](Formula& formula, const Index& i, const Dim& k) {
        return formula.read(products, {i[2], k, i[0], i[1], i[3], i[5]});
      });
  const Value wide = reshape(rows, {batch, down, span, across * tile, shape[3]});
  return combine(
      back, shape, [&](const Index& i) { return vertical.place_of(i[1]); },
      [&](Formula& formula, const Index& i, const Dim& k) {
        const Dim column =
            horizontal.dilation == 1 ? i[2] : horizontal.tile_of(i[2]) * tile + horizontal.place_of(i[2]);
        return formula.read(wide, {i[0], vertical.tile_of(i[1]), k, column, i[3]});
      });
}

WinogradGain winograd_gain_along(int64_t axis, const WinogradScheme& scheme, const Node& conv,
                                 const TargetFacts& target) {
  const Conv& op = *conv.as<Conv>();
  Shape weights = conv.operand(1).shape();
  if (op.strides[axis] != 1 || !static_sizes(weights) ||
      std::min(weights[0].value() / op.groups, weights[1].value()) < fewest_channels) {
    return {};
  }
  weights[2 + axis] = ceil_div(weights[2 + axis], scheme.taps) * scheme.span();
  Shape tiles(conv.result().shape().begin() + 2, conv.result().shape().end());
  tiles[axis] = Tiling{scheme.tile, op.dilations[axis]}.count(tiles[axis]);
  const Estimate estimate(scheme, conv, target);
  const double of_vector = static_cast<double>(scheme.span()) + vector_cycles;
  return estimate.gain(estimate.rows(tiles), typical(product(std::span(weights).subspan(2))),
                       typical(product(to_shape(op.strides)) * scheme.span()) * of_vector,
                       static_cast<double>(scheme.tile) * of_vector);
}

// The products are a convolution over the tiles, with its groups once for each point of the transform. Its taps along
// the axis are the segments: segment j of a tile meets the inputs that the first segment meets j tiles further on.
Value winograd_conv_along(int64_t axis, const WinogradScheme& scheme, Conv op, Value input, Value weights,
                          const Shape& shape) {
  const int64_t span = scheme.span();
  const Tiling tiling{scheme.tile, op.dilations[axis]};
  const Dim segments = ceil_div(weights.dim(2 + axis), scheme.taps);
  const int64_t place = 1 + axis;

  Shape spread = input.shape();
  spread[place] = tiling.count(shape[place]) + (segments - 1) * tiling.dilation;
  Shape joined = spread;
  joined.back() = spread.back() * span;
  spread.insert(spread.end() - 1, span);
  const Value tiles = combine(
      matrix(input, span, span, scheme.input), spread, [](const Index& i) { return i.end()[-2]; },
      [&](Formula& formula, Index i, const Dim& k) {
        i.erase(i.end() - 2);
        i[place] = tiling.source(i[place], k) - op.pads_before[axis];
        return read_padded(formula, input, i, place);
      });

  Shape kernel = weights.shape();
  kernel[2 + axis] = segments;
  Shape by_segment = kernel;
  by_segment.insert(by_segment.begin() + 3 + axis, scheme.taps);
  Ints points_first = identity_permutation(std::ssize(by_segment));
  std::rotate(points_first.begin(), points_first.begin() + 3 + axis, points_first.begin() + 4 + axis);
  const Value taps =
      transpose(reshape(with_zero_taps(weights, 2 + axis, segments * scheme.taps), by_segment), points_first);
  kernel[0] = kernel[0] * span;

  op.pads_before[axis] = op.pads_after[axis] = 0;
  op.groups *= span;
  const Ints order = to_channels_last(input.rank());
  const Value grouped = transpose(reshape(tiles, joined), inverse_permutation(order));
  const Value products =
      transpose(input.function().make(op, {grouped, reshape(transform_weights(scheme, taps, 0), kernel)}), order);
  return combine(
      matrix(input, scheme.tile, span, scheme.output), shape, [&](const Index& i) { return tiling.place_of(i[place]); },
      [&](Formula& formula, Index i, const Dim& k) {
        i[place] = tiling.tile_of(i[place]);
        i.back() = k * shape.back() + i.back();
        return formula.read(products, i);
      });
}

}  // namespace onnxc::passes
