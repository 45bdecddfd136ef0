// Each scheme is Toom and Cook's: the taps and the outputs of a tile are polynomials, which are evaluated at a few
// points and at infinity. A convolution takes whichever of these gains most, once its larger weights are paid for:
//
// - for 3 by 3 taps, square tiles of 4 or of 2, whose weights are 4 or 1.8 times as large;
// - for any kernel, tiles of 4 along one axis, whose weights are at most about twice as large.

#include "backends/cpu/passes/winograd.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "backends/cpu/passes/winograd_scheme.h"
#include "compiler/ir/build.h"
#include "passes/analysis/fixed_values.h"
#include "passes/analysis/open_sizes.h"
#include "passes/lower/layouts.h"
#include "passes/lower/packed_forms.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"
#include "passes/precision/half_values.h"
#include "passes/simplify/delay_dequantize.h"

namespace onnxc::passes {
namespace {

using namespace ir;
using Points = std::vector<double>;

constexpr int64_t square_taps = 3;
constexpr int64_t long_tile = 4;
constexpr int64_t short_tile = 2;
/// Beyond this the rounding errors grow quickly, so a longer kernel is cut into segments.
constexpr int64_t most_taps = 5;
/// The rate at which size is traded for speed: so many more bytes must save this share of a run.
constexpr double traded_bytes = 100 << 20;
constexpr double traded_share = 0.05;

/// Points near 1 in size keep the rounding errors small.
Points points_for(int64_t span) {
  switch (span) {
    case 4:
      return {0, 1, -1};
    case 5:
      return {0, 0.75, -0.75, 1.5};
    case 6:
      return {0, 0.625, -0.625, 1.5, -1.5};
    case 7:
      return {0.25, -0.25, 0.875, -0.875, 2, -2};
    default:
      return {0, 0.5, -0.5, 1, -1, 2, -2};
  }
}

/// The coefficients of the product of `x - point` over all points but `skipped`, lowest power first.
std::vector<double> vanishing_polynomial(const Points& points, int64_t skipped) {
  std::vector<double> product(points.size() + 1);
  product[0] = 1;
  for (int64_t k = 0; k < std::ssize(points); ++k) {
    if (k == skipped) continue;
    for (size_t power = product.size(); power-- > 0;)
      product[power] = (power > 0 ? product[power - 1] : 0) - points[k] * product[power];
  }
  return product;
}

/// What power `power` of a polynomial of `terms` terms adds to its value at point `k`.
double evaluation(const Points& points, int64_t k, int64_t power, int64_t terms) {
  return k < std::ssize(points) ? std::pow(points[k], power) : power == terms - 1 ? 1 : 0;
}

double distances_from(const Points& points, int64_t k) {
  double product = 1;
  for (int64_t other = 0; k < std::ssize(points) && other < std::ssize(points); ++other) {
    if (other != k) product *= points[k] - points[other];
  }
  return product;
}

WinogradScheme make_scheme(int64_t tile, int64_t taps, const TargetFacts& target) {
  const Points points = points_for(tile + taps - 1);
  return {
      .tile = tile,
      .taps = taps,
      .input = [=](int64_t k, int64_t power) { return vanishing_polynomial(points, k)[power]; },
      .weights = [=](int64_t k, int64_t tap) { return evaluation(points, k, tap, taps) / distances_from(points, k); },
      .output = [=](int64_t power, int64_t k) { return evaluation(points, k, power, tile); },
      .multiply = [](Value a, Value b) { return matmul(a, b); },
      .products_per_lane = target.products_per_lane,
      .weight_bytes = sizeof(float),
      // These are measured.
      .input_cycles = tile == long_tile ? 500.0 : 170.0,
      .output_cycles = tile == long_tile ? 300.0 : 90.0};
}

/// The multiplications of one call, with those of the functions that it calls.
double products_in(const Function& function, std::unordered_map<const Function*, double>& known) {
  if (const auto found = known.find(&function); found != known.end()) return found->second;
  double total = 0;
  for (const auto& node : function.nodes()) {
    for (const Function* callee : callees_of(node->operation())) total += products_in(*callee, known);
    if (node->as<Conv>() == nullptr && node->as<MatMul>() == nullptr) continue;
    double count = typical(node->as<Conv>() != nullptr ? product(std::span(node->operand(1).shape()).subspan(1))
                                                       : node->operand(0).dim(-1));
    for (const Dim& extent : node->result().shape()) count *= typical(extent);
    total += count;
  }
  return known[&function] = total;
}

struct Choice {
  WinogradScheme scheme;
  /// Nothing for square tiles.
  std::optional<int64_t> axis;
  WinogradGain gain;
};

std::vector<Choice> choices_for(const Node& conv, const TargetFacts& target) {
  std::vector<Choice> choices;
  for (const int64_t tile : {long_tile, short_tile}) {
    const WinogradScheme scheme = make_scheme(tile, square_taps, target);
    choices.push_back({scheme, std::nullopt, winograd_gain(scheme, conv, target)});
  }
  // Transformed weights are float32, which is worth it only with the gain of square tiles.
  const Value weights = conv.operand(1);
  for (int64_t axis = 0; axis + 2 < weights.rank() && !as_half(weights); ++axis) {
    const int64_t taps = weights.dim(2 + axis).value();
    if (taps == 1) continue;
    const WinogradScheme scheme = make_scheme(long_tile, taps <= most_taps ? taps : long_tile, target);
    choices.push_back({scheme, axis, winograd_gain_along(axis, scheme, conv, target)});
  }
  return choices;
}

Value lower(const Node& conv, const Choice& choice) {
  const Conv& op = *conv.as<Conv>();
  const Ints order = to_channels_last(conv.result().rank());
  const Value input = transpose(conv.operand(0), order);
  const Shape shape = permuted(conv.result().shape(), order);
  const Value sums = choice.axis ? winograd_conv_along(*choice.axis, choice.scheme, op, input, conv.operand(1), shape)
                                 : winograd_conv(choice.scheme, op, input, taps_first(conv.operand(1)), shape);
  return transpose(sums, inverse_permutation(order));
}

/// `byte_cycles` is what each added byte must save.
bool use_winograd(Function& function, const TargetFacts& target, double byte_cycles) {
  FixedValues fixed(function);
  return rewrite_values(function, [&](Value value) -> Value {
    const auto* op = value.as<Conv>();
    if (op == nullptr || value.element() != ElementType::f32 || op->groups != 1) return {};
    const Value weights = value.operand(1);
    if (!static_sizes(weights.shape()) || weights.type().element_count() == 0) return {};
    const std::vector<Choice> choices = choices_for(value.node(), target);
    const auto worth = [&](const Choice& choice) { return choice.gain.cycles - byte_cycles * choice.gain.added_bytes; };
    const Choice& best = *std::ranges::max_element(choices, {}, worth);
    const bool could_gain = std::ranges::any_of(choices, [](const Choice& choice) { return choice.gain.cycles > 0; });
    const bool is_usual = weights.rank() == 4 && weights.dim(2) == square_taps && weights.dim(3) == square_taps;
    // Quantized weights stay so in the artifact, and would be transformed in every run.
    const char* obstacle = !could_gain && std::ranges::max(op->strides) > 1 ? "it has a stride"
                           : !fixed.contains(weights)                       ? "its weights are known only at run time"
                           : dequantized_source(weights)                    ? "its weights are quantized"
                           : !could_gain        ? "at its size the transforms would cost more than they save"
                           : target.prefer_size ? "that makes its weights larger, and --prefer-size is given"
                           : worth(best) <= 0   ? "its larger weights would save too little of the run"
                                                : nullptr;
    if (obstacle != nullptr) {
      if (could_gain || is_usual)
        remark_missed({value}, std::string("does not use Winograd's method, because ") + obstacle);
      return {};
    }
    const int64_t tile = best.scheme.tile;
    remark_applied({value}, fmt::format("uses Winograd's method in tiles of {}, which adds {:.1f} MB of weights",
                                        best.axis ? std::to_string(tile) : fmt::format("{0} by {0}", tile),
                                        best.gain.added_bytes / 1e6));
    return lower(value.node(), best);
  });
}

}  // namespace

bool use_winograd(Module& module, const TargetFacts& target) {
  std::unordered_map<const Function*, double> known;
  const double cycles =
      products_in(*module.entry, known) / (target.products_per_lane * static_cast<double>(target.lanes));
  bool changed = false;
  for (Function* function : module.functions())
    changed |= use_winograd(*function, target, cycles * traded_share / traded_bytes);
  return changed;
}

}  // namespace onnxc::passes
