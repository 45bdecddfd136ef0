// A convolution takes whichever of these schemes gains most, once its larger weights are paid for:
//
// - for 3 by 3 taps, square tiles of 4, 3 or 2, whose weights are 4, 2.8 or 1.8 times as large;
// - for 2 by 2 taps, as a transposed convolution has, square tiles of 3, with weights 4 times as large;
// - for any kernel, tiles of 4 along one axis, whose weights are at most 2.5 times as large.

#include "backends/cpu/passes/winograd.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <unordered_map>

#include "backends/cpu/passes/winograd_scheme.h"
#include "compiler/ir/build.h"
#include "compiler/ir/winograd.h"
#include "passes/analysis/fixed_values.h"
#include "passes/analysis/open_sizes.h"
#include "passes/lower/layouts.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"
#include "passes/precision/half_values.h"
#include "passes/simplify/delay_dequantize.h"

namespace onnxc::passes {
namespace {

using namespace ir;

struct Sizes {
  int64_t tile;
  int64_t taps;
};
constexpr std::array square_schemes{Sizes{4, 3}, Sizes{3, 3}, Sizes{2, 3}, Sizes{3, 2}};
constexpr int64_t long_tile = 4;
/// A longer kernel is cut into segments.
constexpr int64_t most_taps = WinogradMatrices::longest_span - long_tile + 1;
/// For each byte that transforming the weights adds, if that happens in every run. Measured on Zen 5.
constexpr double run_time_byte_cycles = 0.3;
/// For each point of a square tile, to transform a vector of its inputs, and likewise its sums. Measured on Zen 5.
constexpr double point_cycles = 6;
/// The rate at which size is traded for speed: so many more bytes must save this share of a run.
constexpr double traded_bytes = 100 << 20;
constexpr double traded_share = 0.05;

WinogradScheme make_scheme(int64_t tile, int64_t taps, const TargetFacts& target) {
  const WinogradMatrices matrices(tile, taps);
  const double cycles = point_cycles * static_cast<double>(matrices.span() * matrices.span());
  return {.tile = tile,
          .taps = taps,
          .input = std::bind_front(&WinogradMatrices::input, matrices),
          .weights = std::bind_front(&WinogradMatrices::weights, matrices),
          .output = std::bind_front(&WinogradMatrices::output, matrices),
          .products_per_lane = target.products_per_lane,
          .weight_bytes = sizeof(float),
          .input_cycles = cycles,
          .output_cycles = cycles};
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

std::vector<Choice> choices_for(const Node& conv, bool is_fixed, const TargetFacts& target) {
  std::vector<Choice> choices;
  for (const auto& [tile, taps] : square_schemes) {
    const WinogradScheme scheme = make_scheme(tile, taps, target);
    WinogradGain gain = winograd_gain(scheme, conv, target);
    if (!is_fixed) gain = {gain.cycles - run_time_byte_cycles * gain.added_bytes, 0};
    choices.push_back({scheme, std::nullopt, gain});
  }
  // Transformed weights are float32, which is worth it only with the gain of square tiles.
  const Value weights = conv.operand(1);
  for (int64_t axis = 0; axis + 2 < weights.rank() && is_fixed && !as_half(weights); ++axis) {
    const int64_t taps = weights.dim(2 + axis).value();
    if (taps == 1) continue;
    const WinogradScheme scheme = make_scheme(long_tile, taps <= most_taps ? taps : long_tile, target);
    choices.push_back({scheme, axis, winograd_gain_along(axis, scheme, conv, target)});
  }
  return choices;
}

Value lower(const Node& conv, const Choice& choice, bool is_fixed, const TargetFacts& target) {
  const Conv& op = *conv.as<Conv>();
  const Ints order = to_channels_last(conv.result().rank());
  const Value input = transpose(conv.operand(0), order);
  const Shape shape = permuted(conv.result().shape(), order);
  const Value sums = choice.axis ? winograd_conv_along(*choice.axis, choice.scheme, op, input, conv.operand(1), shape)
                                 : packed_winograd_conv(choice.scheme, op, input, conv.operand(1), is_fixed, target);
  return transpose(sums, inverse_permutation(order));
}

/// `byte_cycles` is what each added byte must save.
bool use_winograd(Function& function, const TargetFacts& target, double byte_cycles) {
  FixedValues fixed(function);
  return rewrite_values(function, [&](Value value) -> Value {
    const auto* op = value.as<Conv>();
    if (op == nullptr || value.element() != ElementType::f32) return {};
    const Value weights = value.operand(1);
    if (!static_sizes(weights.shape()) || weights.type().element_count() == 0) return {};
    const bool is_fixed = fixed.contains(weights);
    const std::vector<Choice> choices = choices_for(value.node(), is_fixed, target);
    const auto worth = [&](const Choice& choice) { return choice.gain.cycles - byte_cycles * choice.gain.added_bytes; };
    const Choice& best = *std::ranges::max_element(choices, {}, worth);
    const bool could_gain = std::ranges::any_of(choices, [](const Choice& choice) { return choice.gain.cycles > 0; });
    const bool is_usual = op->groups == 1 && weights.rank() == 4 && weights.dim(2) == 3 && weights.dim(3) == 3;
    // Quantized weights stay so in the artifact, and would be transformed in every run.
    const char* obstacle = !could_gain && std::ranges::max(op->strides) > 1 ? "it has a stride"
                           : dequantized_source(weights)                    ? "its weights are quantized"
                           : !could_gain ? "at its size the transforms would cost more than they save"
                           : target.prefer_size && is_fixed
                               ? "that makes its weights larger, and --prefer-size is given"
                           : worth(best) <= 0 ? "its larger weights would save too little of the run"
                                              : nullptr;
    if (obstacle != nullptr) {
      if (could_gain || is_usual)
        remark_missed({value}, std::string("does not use Winograd's method, because ") + obstacle);
      return {};
    }
    const int64_t tile = best.scheme.tile;
    const std::string price = is_fixed ? fmt::format("which adds {:.1f} MB of weights", best.gain.added_bytes / 1e6)
                                       : "and transforms its weights in every run";
    remark_applied({value}, fmt::format("uses Winograd's method in tiles of {}, {}",
                                        best.axis ? std::to_string(tile) : fmt::format("{0} by {0}", tile), price));
    return lower(value.node(), best, is_fixed, target);
  });
}

double cycles_for_a_byte(const Module& module, const TargetFacts& target) {
  std::unordered_map<const Function*, double> known;
  const double cycles =
      products_in(*module.entry, known) / (target.products_per_lane * static_cast<double>(target.lanes));
  return cycles * traded_share / traded_bytes;
}

}  // namespace

bool use_winograd(Module& module, const TargetFacts& target) {
  const double byte_cycles = cycles_for_a_byte(module, target);
  bool changed = false;
  for (Function* function : module.functions()) changed |= use_winograd(*function, target, byte_cycles);
  return changed;
}

WinogradSaving winograd_saving(const Module& module, const TargetFacts& target) {
  return [target, byte_cycles = cycles_for_a_byte(module, target)](const Node& conv) {
    double saving = 0;
    if (target.prefer_size || conv.result().element() != ElementType::f32) return saving;
    for (const Choice& choice : choices_for(conv, true, target)) {
      if (choice.gain.cycles > byte_cycles * choice.gain.added_bytes) saving = std::max(saving, choice.gain.cycles);
    }
    return saving;
  };
}

}  // namespace onnxc::passes
