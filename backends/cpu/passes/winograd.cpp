#include "backends/cpu/passes/winograd.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cpu/passes/winograd_scheme.h"
#include "compiler/ir/build.h"
#include "passes/analysis/fixed_values.h"
#include "passes/lower/layouts.h"
#include "passes/lower/packed_forms.h"
#include "passes/pipeline/remarks.h"
#include "passes/simplify/delay_dequantize.h"

namespace onnxc::passes {
namespace {

using namespace ir;

constexpr int64_t taps = WinogradScheme::taps;
constexpr int64_t tile = 4;
constexpr int64_t span = tile + taps - 1;
/// The polynomials are evaluated here and at infinity. Points near 1 in size keep the rounding errors small.
constexpr std::array<double, span - 1> points{0, 0.625, -0.625, 1.5, -1.5};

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

WinogradScheme make_scheme(const TargetFacts& target) {
  return {.tile = tile,
          .input = [](int64_t k, int64_t power) { return vanishing_polynomial(k)[power]; },
          .weights = weight_coefficient,
          .output = [](int64_t power, int64_t k) { return evaluation(k, power, tile); },
          .multiply = [](Value a, Value b) { return matmul(a, b); },
          .products_per_lane = target.products_per_lane,
          .weight_bytes = sizeof(float),
          // These two are measured.
          .input_cycles = 500,
          .output_cycles = 300};
}

}  // namespace

bool use_winograd(Function& function, const TargetFacts& target) {
  FixedValues fixed(function);
  const WinogradScheme scheme = make_scheme(target);
  return function.rewrite([&](const Node& node) -> std::optional<Values> {
    if (node.as<Conv>() == nullptr || node.result().element() != ElementType::f32) return std::nullopt;
    const Value weights = node.operand(1);
    const Conv& op = *node.as<Conv>();
    if (op.groups != 1 || weights.rank() != 4 || weights.dim(2) != taps || weights.dim(3) != taps) return std::nullopt;
    // Quantized weights stay so in the artifact, and would be transformed in every run.
    const char* obstacle = op.strides != Ints{1, 1} || op.dilations != Ints{1, 1} ? "it has a stride or a dilation"
                           : !fixed.contains(weights)    ? "its weights are known only at run time"
                           : dequantized_source(weights) ? "its weights are quantized"
                           : !winograd_pays(scheme, node, target)
                               ? "at its size the transforms would cost more than they save"
                               : nullptr;
    if (obstacle != nullptr) {
      remark_missed({node.result()}, std::string("does not use Winograd's method, because ") + obstacle);
      return std::nullopt;
    }
    remark_applied({node.result()}, "uses Winograd's method, with a quarter of the multiplications");
    const Ints order = to_channels_last(4);
    const Value sums = winograd_conv(scheme, op, transpose(node.operand(0), order), taps_first(weights),
                                     permuted(node.result().shape(), order));
    return Values{transpose(sums, inverse_permutation(order))};
  });
}

}  // namespace onnxc::passes
