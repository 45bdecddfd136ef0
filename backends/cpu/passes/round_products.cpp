#include "backends/cpu/passes/round_products.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "backends/cpu/passes/winograd.h"
#include "backends/cpu/target/rounding_costs.h"
#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/packing.h"
#include "compiler/ir/rounded_blocks.h"
#include "passes/analysis/fixed_values.h"
#include "passes/analysis/open_sizes.h"
#include "passes/lower/layouts.h"
#include "passes/lower/packed_forms.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"
#include "passes/precision/half_values.h"
#include "passes/precision/quantized_values.h"
#include "passes/simplify/delay_dequantize.h"

namespace onnxc::passes {
namespace {

using namespace ir;
using backends::cpu::CpuTarget;
using backends::cpu::ProductSize;

/// The right operand of a product: a fixed tensor, or for a mixture of experts the matrices that are chosen from one.
struct Weights {
  Value fixed;
  Value choices;
};

/// No exporter puts more views than this between a product and the arithmetic around it.
constexpr int most_views = 8;

Value without_views(Value x) {
  for (int views = 0; views < most_views && is_view(x); ++views) x = x.operand(0);
  return x;
}

/// Whether `x`, a narrow float, is a view of a cast from float32, or of arithmetic, which is done in float32.
bool is_narrowed(Value x) {
  const Value source = without_views(x);
  if (is_map(source, ScalarOp::cast)) return source.operand(0).element() == ElementType::f32;
  // These would turn a rounding that is left out into a whole step.
  using enum ScalarOp;
  constexpr std::array steps{bitcast, sign, floor, ceil, round, rem, mod};
  return source.as<Map>() != nullptr && std::ranges::count(steps, source.as<Map>()->op) == 0;
}

/// Whether a product of float16 loses nothing in blocks of int16. Those take the place of rounding its left operand to
/// float16, and are finer. The input of a layer is rounded already, but counts as well, since the sums no longer are.
bool is_as_accurate_in_blocks(Value product) {
  // In convolutions the error grew a little: by 3% for ResNet-50.
  if (product.element() != ElementType::f16 || product.as<MatMul>() == nullptr) return false;
  const Value left = product.operand(0);
  const bool enters_layer = left.as<Parameter>() != nullptr && &left.function() != left.function().module().entry;
  // Lookups in a tied embedding must stay exact.
  const Value right = product.operand(1);
  const auto looks_up = [&](const auto& node) {
    return node->template as<Gather>() != nullptr && node->operand(0) == right.operand(0);
  };
  if (right.as<Transpose>() != nullptr && std::ranges::any_of(product.function().nodes(), looks_up)) return false;
  return enters_layer || is_narrowed(left);
}

/// Whether a sample of stored weights is nearly all zeros, as in a filter bank. Each sum then takes a few elements of a
/// block, which may be far smaller than the rest: a log-mel spectrogram would be wrong by 8%.
bool is_sparse(Value weights) {
  constexpr int64_t most_samples = 1024;
  constexpr int64_t prime_step = 7919;
  constexpr int64_t one_in = 10;
  const auto* stored = without_views(weights).as<Constant>();
  if (stored == nullptr) return false;
  const int64_t samples = std::min(stored->tensor.size(), most_samples);
  int64_t nonzero = 0;
  for (int64_t k = 0; k < samples; ++k)
    nonzero += stored->tensor.at(k * prime_step % stored->tensor.size()).as_double() != 0 ? 1 : 0;
  return nonzero * one_in < samples;
}

Value rounded_blocks(Value panels) {
  return panels.function().make(PackBlocks{rounded_format(panels.dim(-1).value(), panels.dim(-2).value())}, {panels});
}

/// A contraction of floats, with its weights rounded.
Value with_rounded_blocks(Value sums) {
  Values operands = sums.node().operands();
  const Value words = operands[1] = rounded_blocks(operands[1]);
  const BlockFormat& format = words.as<PackBlocks>()->format;
  Operation operation = sums.node().operation();
  if (auto* product = std::get_if<PackedMatMul>(&operation)) {
    product->format = format;
    product->round_left = true;
  } else {
    std::get<PackedConv>(operation).round_left = true;
    operands[1] = reshape(words, {words.dim(0), words.dim(1), words.dim(2), 1 + format.block / 2, format.panel});
  }
  return sums.function().make(std::move(operation), std::move(operands));
}

ProductSize size_of(Value product, double (*estimate)(const Dim&)) {
  const Value right = product.operand(1);
  const bool is_narrow = is_half(right.element());
  const double results = estimate(product.type().element_count());
  if (const auto* conv = product.as<Conv>()) {
    return {.matrices = static_cast<double>(conv->groups),
            .rows = results / typical(right.dim(0)),
            .taps = onnxc::product(std::span(right.shape()).subspan(2)).value(),
            .depth = right.dim(1).value(),
            .columns = right.dim(0).value() / conv->groups,
            .is_narrow = is_narrow};
  }
  const double matrices = estimate(onnxc::product(std::span(right.shape()).first(right.rank() - 2)));
  return {.matrices = matrices,
          .rows = results / (matrices * typical(right.dim(-1))),
          .depth = right.dim(-2).value(),
          .columns = right.dim(-1).value(),
          .is_narrow = is_narrow};
}

class ProductRounder {
 public:
  /// Unless it `is_asked`, it takes only what loses no accuracy.
  ProductRounder(Function& function, const CpuTarget& target, bool is_asked, const WinogradSaving& winograd_saving)
      : target_(target),
        is_asked_(is_asked),
        facts_(target.facts()),
        in_blocks_(target.precision.operands == ElementType::i16),
        fixed_(function) {
    // An embedding comes before the product that decides its form.
    std::vector<Value> products;
    for (const auto& node : function.nodes()) {
      if (node->as<MatMul>() != nullptr || node->as<Conv>() != nullptr) products.push_back(node->result());
    }
    for (const Value product : products) {
      if (!is_asked && !is_as_accurate_in_blocks(product)) continue;
      if (!is_candidate(product) || !decide(product, winograd_saving)) continue;
      chosen_.insert(product);
      const Value right = product.operand(1);
      if (right.rank() == 2 && right.as<Transpose>() != nullptr) tied_.insert(right.operand(0));
    }
  }

  Value lower(Value value) {
    if (is_asked_ && value.as<FusedAttention>() != nullptr && rounds_attention(value.node(), target_))
      remark_applied({value}, "runs both its products on 16-bit integers, unless it has very few queries");
    if (value.as<Gather>() != nullptr && value.as<Gather>()->axis == 0 && tied_.contains(value.operand(0)))
      return cast(lower_gather(value), value.element());
    // Arithmetic that goes on in float32 takes the sums as they are.
    const bool widens = is_map(value, ScalarOp::cast) && value.element() == ElementType::f32;
    if (widens && narrowed_sums_.contains(without_views(value.operand(0)))) return before_narrowing(value.operand(0));
    if (!chosen_.contains(value)) return {};
    const Value result = cast(value.as<Conv>() != nullptr ? lower_conv(value) : lower_matmul(value), value.element());
    if (in_blocks_ && is_half(result.element())) narrowed_sums_.insert(result);
    return result;
  }

 private:
  Weights weights_of(Value product) {
    const Value right = product.operand(1);
    if (fixed_.contains(right)) return {right, {}};
    const bool swapped = right.as<Transpose>() != nullptr && right.as<Transpose>()->order == Ints{0, 2, 1};
    const Value chosen = swapped ? right.operand(0) : right;
    if (product.as<MatMul>() == nullptr || chosen.as<Gather>() == nullptr || chosen.as<Gather>()->axis != 0 ||
        chosen.rank() != 3 || chosen.operand(0).rank() != 3 || product.operand(0).dim(0) != right.dim(0) ||
        !fixed_.contains(chosen.operand(0))) {
      return {};
    }
    return {swapped ? swap_axes(chosen.operand(0), 1, 2) : chosen.operand(0), chosen.operand(1)};
  }

  bool is_candidate(Value product) {
    if (!is_float(product.element()) || bit_width(product.element()) > 32 || fixed_.contains(product)) return false;
    const Value weights = weights_of(product).fixed;
    if (!weights) {
      if (in_blocks_) remark_missed({product}, "stays in float32, because its right operand is not a fixed weight");
      return false;
    }
    if (!static_sizes(weights.shape()) || weights.type().element_count() == 0 || product.type().element_count() == 0 ||
        dequantized_source(with_dequantize_last(weights))) {
      return false;
    }
    const Value half = in_blocks_ ? Value() : as_half(weights);
    return in_blocks_ || (half && half.element() == ElementType::bf16);
  }

  [[nodiscard]] const char* obstacle_to(Value product, const WinogradSaving& winograd_saving) const {
    if (target_.precision.exempts(product.node())) return "--keep-fp32 names it";
    const auto cycles = [&](double (*estimate)(const Dim&)) {
      return rounding_cycles(size_of(product, estimate), target_);
    };
    // Other kernels put something else than the columns along the lanes.
    const int64_t columns = size_of(product, typical).columns;
    const bool has_groups = product.as<Conv>() != nullptr && product.as<Conv>()->groups > 1;
    const bool fills_vectors = has_groups ? columns >= target_.lanes : 2 * columns > target_.lanes;
    // Open rows may be few or many, and a gain at one end must outweigh a loss at the other.
    const auto [few, many] = std::pair(cycles(low_estimate), cycles(high_estimate));
    if (!fills_vectors || few.rounded * many.rounded >= few.plain * many.plain) return "at its size that is faster";
    if (in_blocks_ && is_sparse(product.operand(1)))
      return "its weights are mostly zeros, and pick out single elements";
    const double rival = product.as<Conv>() != nullptr ? winograd_saving(product.node()) : 0;
    const auto [plain, rounded] = cycles(typical);
    return rival > 0 && rival > plain - rounded ? "Winograd's method is faster" : nullptr;
  }

  [[nodiscard]] bool decide(Value product, const WinogradSaving& winograd_saving) const {
    const char* obstacle = obstacle_to(product, winograd_saving);
    if (obstacle != nullptr) {
      remark_missed({product}, std::string("multiplies in float32, because ") + obstacle);
    } else {
      remark_applied({product}, std::string("runs as a GEMM on ") + (in_blocks_ ? "16-bit integers" : "bfloat16"));
    }
    return obstacle == nullptr;
  }

  /// The float32 value that `x`, which is_narrowed(), is rounded from.
  [[nodiscard]] Value before_narrowing(Value x) const {
    if (is_map(x, ScalarOp::cast)) return x.operand(0);
    Values operands = x.node().operands();
    for (Value& operand : operands) {
      if (is_view(x) || narrowed_sums_.contains(without_views(operand))) {
        operand = before_narrowing(operand);
      } else if (is_half(operand.element())) {
        operand = as_f32(operand);
      }
    }
    return x.function().make(x.node().operation(), operands);
  }

  [[nodiscard]] Value as_left(Value x) const {
    if (!in_blocks_) return cast(x, ElementType::bf16);
    return is_half(x.element()) && is_narrowed(x) ? before_narrowing(x) : as_f32(x);
  }
  [[nodiscard]] Value as_right(Value x) const { return in_blocks_ ? as_f32(x) : as_half(x); }
  [[nodiscard]] Value finished(Value sums) const { return in_blocks_ ? with_rounded_blocks(sums) : sums; }
  /// As packed_matmul() takes it.
  [[nodiscard]] Value packed(Value matrix) const {
    const int64_t together = in_blocks_ ? 1 : 2;
    return pack_words(padded_to_multiple(as_right(matrix), -2, together), together, facts_);
  }

  [[nodiscard]] Value lower_conv(Value conv) const {
    const Ints order = to_channels_last(conv.rank());
    const Value input = transpose(as_left(conv.operand(0)), order);
    const Value sums = packed_conv(*conv.as<Conv>(), input, taps_first(as_right(conv.operand(1))), facts_);
    return transpose(finished(sums), inverse_permutation(order));
  }

  Value lower_matmul(Value product) {
    const Value left = as_left(product.operand(0));
    const auto [weights, choices] = weights_of(product);
    if (!choices) return finished(packed_matmul(left, as_right(weights), facts_));
    Formula formula(left.function(), {left.dim(0)},
                    {padded_to_multiple(left, -1, elements_in_word(left.element())), packed(weights)});
    PackedMatMul op{weights.dim(2), Expr::accumulator()};
    op.choice = checked_index(formula.read(choices, formula.index()), weights.dim(0));
    return finished(left.function().make(op, formula.operands()));
  }

  [[nodiscard]] Value lower_gather(Value rows) const {
    const Value table = rows.operand(0);
    const Value panels = packed(flipped(table));
    Formula formula(rows.function(), rows.shape());
    const Expr index = formula.read(rows.operand(1), {formula.index().begin(), formula.index().end() - 1});
    const Expr row = checked_index(index, table.dim(0));
    const Dim& column = formula.index(-1);
    if (in_blocks_) {
      const Value words = rounded_blocks(panels);
      const auto read = [&](const Expr& position) { return formula.read_flat(words, position); };
      return formula.finish(block_element(words.as<PackBlocks>()->format, table.dim(1), read, column, row));
    }
    const Expr width = floor_div(panels.dim(2), 2);
    const Expr panel = row / width;
    const Expr lane = (row - panel * width) * Expr(Dim(2)) + Expr(mod(column, 2));
    return formula.finish(formula.read_at(panels, {panel, floor_div(column, 2), lane}));
  }

  const CpuTarget& target_;
  bool is_asked_;
  TargetFacts facts_;
  /// Of 16-bit integers, rather than in bfloat16.
  bool in_blocks_;
  FixedValues fixed_;
  std::unordered_set<Value, ValueHash> chosen_;
  std::unordered_set<Value, ValueHash> tied_;
  std::unordered_set<Value, ValueHash> narrowed_sums_;
};

}  // namespace

bool round_products(Module& module, CpuTarget target) {
  const bool is_asked = can_round(target);
  if (!is_asked) target.precision.operands = ElementType::i16;
  const WinogradSaving saving = winograd_saving(module, target.facts());
  bool changed = false;
  for (Function* function : module.functions()) {
    const auto is_float16 = [](const auto& node) {
      return is_any_of<MatMul, Conv>(node->operation()) && node->result().element() == ElementType::f16;
    };
    if (!is_asked && std::ranges::none_of(function->nodes(), is_float16)) continue;
    function->sweep();
    ProductRounder rounder(*function, target, is_asked, saving);
    changed |= rewrite_values(*function, [&](Value value) { return rounder.lower(value); });
  }
  return changed;
}

}  // namespace onnxc::passes
