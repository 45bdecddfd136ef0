#include "passes/lower/winograd.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/ir/build.h"
#include "compiler/ir/formula.h"
#include "passes/lower/layouts.h"
#include "passes/simplify/mark_weights.h"

namespace onnxc::passes {
namespace {

using namespace ir;

constexpr int64_t taps = 3;
constexpr int64_t tile = 4;
constexpr int64_t span = tile + taps - 1;
/// The polynomials are evaluated here and at infinity. Points near 1 in size keep the rounding errors small.
constexpr std::array<double, span - 1> points{0, 0.625, -0.625, 1.5, -1.5};

// Measured on Zen 3, in cycles of one core: for a byte of weights from memory, and to transform a vector of a tile's
// inputs and of its outputs.
constexpr double cycles_per_weight_byte = 0.25;
constexpr double input_transform_cycles = 500;
constexpr double output_transform_cycles = 300;
constexpr double required_share = 0.85;
/// What an open height or width of the model's input counts as. The gain grows with the image, so this is a small one.
constexpr int64_t typical_side = 224;

/// The coefficients of the product of `x - point` over all points but `skipped`, lowest power first.
std::array<double, span> vanishing_polynomial(int64_t skipped) {
  std::array<double, span> product{1};
  for (int64_t k = 0; k < std::ssize(points); ++k) {
    if (k == skipped) continue;
    for (int64_t power = span; power-- > 0;)
      product[power] = (power > 0 ? product[power - 1] : 0) - points[k] * product[power];
  }
  return product;
}

/// What power `power` of a polynomial of `terms` terms adds to its value at point `k`.
double evaluation(int64_t k, int64_t power, int64_t terms) {
  return k < std::ssize(points) ? std::pow(points[k], power) : power == terms - 1 ? 1 : 0;
}

double weight_coefficient(int64_t k, int64_t tap) {
  double scale = 1;
  for (int64_t other = 0; k < std::ssize(points) && other < std::ssize(points); ++other) {
    if (other != k) scale *= points[k] - points[other];
  }
  return evaluation(k, tap, taps) / scale;
}

Value matrix(Function& function, int64_t rows, const std::function<double(int64_t, int64_t)>& entry) {
  std::vector<float> entries;
  for (int64_t k = 0; k < rows * span; ++k) entries.push_back(static_cast<float>(entry(k / span, k % span)));
  return constant(function, Tensor::from_floats({rows, span}, entries));
}

/// In plain operations, which the interpreter runs fast when it makes the weights.
Value transform_weights(Value weights, int64_t axis) {
  Values rows;
  for (int64_t k = 0; k < span; ++k) {
    Value sum;
    for (int64_t tap = 0; tap < taps; ++tap) {
      if (weight_coefficient(k, tap) == 0) continue;
      const Value term = slice(weights, axis, tap, 1) * weight_coefficient(k, tap);
      sum = sum ? sum + term : term;
    }
    rows.push_back(sum);
  }
  return concat(rows, axis);
}

using Index = std::vector<Dim>;

/// A tensor of `shape`, each element of which is a row of `coefficients` times `span` others.
Value combine(Value coefficients, const Shape& shape, const std::function<Dim(const Index&)>& row,
              const std::function<Expr(Formula&, const Index&, const Dim&)>& term) {
  Formula formula(coefficients.function(), shape);
  return formula.finish(Expr::reduce(ReduceKind::sum, span, [&](const Dim& k) {
    const Expr coefficient = formula.read(coefficients, {row(formula.index()), k});
    return coefficient * term(formula, formula.index(), k);
  }));
}

Value winograd_conv(const Conv& op, Value input, Value weights, const Shape& shape) {
  Function& function = input.function();
  const Dim& batch = shape[0];
  const Dim& channels = input.dim(3);
  const Dim down = ceil_div(shape[1], tile);
  const Dim across = ceil_div(shape[2], tile);
  const auto read_padded = [](Formula& formula, Value x, const Index& at, int64_t axis) {
    return select(in_bounds(at[axis], x.dim(axis)), formula.read(x, at), Expr::constant(ElementType::f32, 0));
  };

  const Value into = matrix(function, span, [](int64_t k, int64_t power) { return vanishing_polynomial(k)[power]; });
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
  const Value products = reshape(matmul(reshape(tiles, {span, span, batch * down * across, channels}),
                                        transform_weights(transform_weights(weights, 0), 1)),
                                 {span, span, batch, down, across, shape[3]});

  const Value back = matrix(function, tile, [](int64_t power, int64_t k) { return evaluation(k, power, tile); });
  const Value rows = combine(
      back, {span, batch, down, across, tile, shape[3]}, [](const Index& i) { return i[4]; },
      [&](Formula& formula, const Index& i, const Dim& k) {
        return formula.read(products, {i[0], k, i[1], i[2], i[3], i[5]});
      });
  const Value wide = reshape(rows, {span, batch, down, across * tile, shape[3]});
  return combine(
      back, shape, [](const Index& i) { return mod(i[1], tile); },
      [&](Formula& formula, const Index& i, const Dim& k) {
        return formula.read(wide, {k, i[0], floor_div(i[1], tile), i[2], i[3]});
      });
}

/// Such weights stay quantized in the artifact, so they would be transformed in every run.
bool is_dequantized(Value weights, int depth = 5) {
  return !is_float(weights.element()) || (depth > 0 && std::ranges::any_of(weights.node().operands(), [&](Value x) {
                                            return is_dequantized(x, depth - 1);
                                          }));
}

/// `shape` is that of the result, channels last. A batch of any size counts as one image, where the gain is least.
bool pays(Shape shape, int64_t input_channels, const TargetFacts& target) {
  for (Dim& side : std::span(shape).subspan(1, 2)) {
    side = evaluate(side, [](const Atom& atom) { return std::clamp(typical_side, atom.range.min, atom.range.max); });
  }
  const auto images = static_cast<double>(std::max<int64_t>(shape[0].range().min, 1));
  const auto lanes = static_cast<double>(target.lanes);
  const auto [inputs, outputs] = std::array{static_cast<double>(input_channels), static_cast<double>(shape[3].value())};
  const auto product_cycles = [&](double rows, int64_t matrices) {
    return static_cast<double>(matrices) * inputs * outputs *
           std::max(rows / (2 * lanes), sizeof(float) * cycles_per_weight_byte);
  };
  const double tiles = images * static_cast<double>((ceil_div(shape[1], tile) * ceil_div(shape[2], tile)).value());
  const double transforms = tiles * (std::ceil(inputs / lanes) * input_transform_cycles +
                                     std::ceil(outputs / lanes) * output_transform_cycles);
  const double direct = product_cycles(images * static_cast<double>((shape[1] * shape[2]).value()), taps * taps);
  return product_cycles(tiles, span * span) + transforms < required_share * direct;
}

}  // namespace

bool use_winograd(Function& function, const TargetFacts& target) {
  FixedValues fixed(function);
  return function.rewrite([&](const Node& node) -> std::optional<Values> {
    const auto* op = node.as<Conv>();
    if (op == nullptr || node.result().element() != ElementType::f32 || op->groups != 1 || op->strides != Ints{1, 1} ||
        op->dilations != Ints{1, 1}) {
      return std::nullopt;
    }
    const Value weights = node.operand(1);
    const Ints order = to_channels_last(4);
    const Shape shape = permuted(node.result().shape(), order);
    if (!fixed.contains(weights) || is_dequantized(weights) || !static_sizes(weights.shape()) ||
        weights.dim(2) != taps || weights.dim(3) != taps || !pays(shape, weights.dim(1).value(), target)) {
      return std::nullopt;
    }
    const Value sums = winograd_conv(*op, transpose(node.operand(0), order), transpose(weights, {2, 3, 1, 0}), shape);
    return Values{transpose(sums, inverse_permutation(order))};
  });
}

}  // namespace onnxc::passes
