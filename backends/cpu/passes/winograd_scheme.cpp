#include "backends/cpu/passes/winograd_scheme.h"

#include <algorithm>
#include <cmath>

#include "compiler/ir/build.h"
#include "compiler/ir/formula.h"
#include "passes/analysis/open_sizes.h"

namespace onnxc::passes {
namespace {

using namespace ir;
using Index = std::vector<Dim>;

constexpr int64_t taps = WinogradScheme::taps;
/// From memory, measured on Zen 3.
constexpr double cycles_per_weight_byte = 0.25;
constexpr double required_share = 0.85;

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
    for (int64_t tap = 0; tap < taps; ++tap) {
      if (scheme.weights(k, tap) == 0) continue;
      const Value term = slice(weights, axis, tap, 1) * scheme.weights(k, tap);
      sum = sum ? sum + term : term;
    }
    rows.push_back(sum);
  }
  return concat(rows, axis);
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

}  // namespace

bool winograd_pays(const WinogradScheme& scheme, const Node& conv, const TargetFacts& target) {
  const Conv& op = *conv.as<Conv>();
  const std::optional<Ints> sizes = static_sizes(conv.operand(1).shape());
  if (op.groups != 1 || op.strides != Ints{1, 1} || op.dilations != Ints{1, 1} || !sizes || (*sizes)[2] != taps ||
      (*sizes)[3] != taps) {
    return false;
  }
  const Shape& shape = conv.result().shape();
  // The gain is least on a small batch.
  const double images = std::max(low_estimate(shape[0]), 1.0);
  const double height = typical(shape[2]);
  const double width = typical(shape[3]);
  const auto count_of = [&](int64_t side) {
    return images * std::ceil(height / static_cast<double>(side)) * std::ceil(width / static_cast<double>(side));
  };
  const auto lanes = static_cast<double>(target.lanes);
  const auto outputs = static_cast<double>((*sizes)[0]);
  const auto inputs = static_cast<double>((*sizes)[1]);
  const auto product_cycles = [&](double rows, int64_t side) {
    return static_cast<double>(side * side) * inputs * outputs *
           std::max(rows / (scheme.products_per_lane * lanes), scheme.weight_bytes * cycles_per_weight_byte);
  };
  const double tiles = count_of(scheme.tile);
  const double transforms =
      tiles * (std::ceil(inputs / lanes) * scheme.input_cycles + std::ceil(outputs / lanes) * scheme.output_cycles);
  return product_cycles(tiles, scheme.span()) + transforms < required_share * product_cycles(count_of(1), taps);
}

Value winograd_conv(const WinogradScheme& scheme, const Conv& op, Value input, Value weights, const Shape& shape) {
  const int64_t tile = scheme.tile;
  const int64_t span = scheme.span();
  const Dim& batch = shape[0];
  const Dim& channels = input.dim(3);
  const Dim down = ceil_div(shape[1], tile);
  const Dim across = ceil_div(shape[2], tile);

  const Value into = matrix(input, span, span, scheme.input);
  const Value columns = combine(
      into, {batch, down, span, input.dim(2), channels}, [](const Index& i) { return i[2]; },
      [&](Formula& formula, const Index& i, const Dim& k) {
        return read_padded(formula, input, {i[0], i[1] * tile + k - op.pads_before[0], i[3], i[4]}, 1);
      });
  const Value tiles = combine(
      into, {span, span, batch, down, across, channels}, [](const Index& i) { return i[1]; },
      [&](Formula& formula, const Index& i, const Dim& k) {
        return read_padded(formula, columns, {i[2], i[3], i[0], i[4] * tile + k - op.pads_before[1], i[5]}, 3);
      });
  const Value products = reshape(scheme.multiply(reshape(tiles, {span, span, batch * down * across, channels}),
                                                 transform_weights(scheme, transform_weights(scheme, weights, 0), 1)),
                                 {span, span, batch, down, across, shape[3]});

  const Value back = matrix(products, tile, span, scheme.output);
  const Value rows = combine(
      back, {span, batch, down, across, tile, shape[3]}, [](const Index& i) { return i[4]; },
      [&](Formula& formula, const Index& i, const Dim& k) {
        return formula.read(products, {i[0], k, i[1], i[2], i[3], i[5]});
      });
  const Value wide = reshape(rows, {span, batch, down, across * tile, shape[3]});
  return combine(
      back, shape, [&](const Index& i) { return mod(i[1], tile); },
      [&](Formula& formula, const Index& i, const Dim& k) {
        return formula.read(wide, {k, i[0], floor_div(i[1], tile), i[2], i[3]});
      });
}

}  // namespace onnxc::passes
