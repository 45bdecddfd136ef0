#include "passes/precision/precision.h"

#include <algorithm>
#include <limits>
#include <regex>
#include <unordered_set>

#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/packing.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "passes/analysis/fixed_values.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"
#include "passes/pipeline/stages.h"
#include "passes/precision/quantized_values.h"
#include "passes/precision/tie_weights.h"
#include "passes/simplify/delay_dequantize.h"

namespace onnxc::passes {
namespace {

using namespace ir;
using Warn = std::function<void(const std::string&)>;
using NameTest = std::function<bool(const std::string&)>;

/// With their scales, these blocks take 8.25 and 4.5 bits for a weight.
constexpr int64_t int8_block = 64;
constexpr int64_t int4_block = 32;
/// Smaller matrices are not worth the error.
constexpr int64_t smallest_quantized = 1 << 12;
constexpr int64_t smallest_narrowed_table = 1 << 16;
/// What tells a vocabulary from a table of positions or rotations, which needs its precision.
constexpr int64_t fewest_words = 4096;
constexpr int64_t widest_rotation = 256;

NameTest matcher_of(const std::string& pattern) {
  try {
    return [regex = std::regex(pattern)](const std::string& name) {
      // The search recurses for each character.
      constexpr size_t longest_name = 2048;
      return std::regex_search(name.substr(0, longest_name), regex);
    };
  } catch (const std::regex_error& error) {
    throw UsageError(fmt::format("--keep-fp32: {} is not a regular expression", quote(pattern)), error.what());
  }
}

/// Blocks run along `axis`. Scales are bfloat16, which has the range of any weight, and the values are chosen for the
/// scales as they are stored.
Value quantized(Value matrix, int64_t axis, int64_t bits) {
  if (matrix.as<Transpose>() != nullptr && flipped(matrix) == matrix.operand(0)) {
    return flipped(quantized(matrix.operand(0), 1 - axis, bits));
  }
  Function& function = matrix.function();
  const int64_t block = bits == 8 ? int8_block : int4_block;
  const Value wide = cast(matrix, ElementType::f32);
  Shape blocks = matrix.shape();
  blocks[axis] = ceil_div(blocks[axis], block);
  Shape split = blocks;
  split.insert(split.begin() + axis + 1, block);
  const auto extreme = [&](ReduceKind kind) {
    return reshaped(reduce(kind, reshaped(padded_to_multiple(wide, axis, block), split), {axis + 1}), blocks);
  };
  const Value below = extreme(ReduceKind::min) * -1.0;
  const Value above = extreme(ReduceKind::max);
  const Value size = map(ScalarOp::max, {below, above}) / (bits == 8 ? 127.0 : 8.0);
  Value step = map(ScalarOp::max, {size, scalar_like(size, std::numeric_limits<float>::min())});
  // Four bits have no level to spare, so the largest weight of either sign becomes -8.
  if (bits == 4) step = select(map(ScalarOp::less, {below, above}), step * -1.0, step);
  Values operands{wide, function.make(Narrow{ElementType::bf16}, {step})};
  operands[0] = function.make(Quantize{axis, block, bits == 8 ? ElementType::i8 : ElementType::i4}, operands);
  return cast(function.make(Dequantize{axis, block, true}, operands), matrix.element());
}

Value narrowed(Value weights, ElementType type) {
  Function& function = weights.function();
  if (const auto* op = weights.as<Transpose>()) return function.make(*op, {narrowed(weights.operand(0), type)});
  return cast(function.make(Narrow{type}, {weights}), ElementType::f32);
}

class WeightLowering {
 public:
  explicit WeightLowering(const PrecisionOptions& options) : options_(options), matched_(options.keep_fp32.size()) {
    std::ranges::transform(options.keep_fp32, std::back_inserter(patterns_), matcher_of);
  }

  bool run(Module& module, const Warn& warn) {
    const bool changed = on_each_function([&](Function& function) { return lower(function); })(module);
    for (size_t k = 0; k < patterns_.size(); ++k) {
      if (!matched_[k])
        warn(fmt::format("--keep-fp32 {} matches no node that has weights", quote(options_.keep_fp32[k])));
    }
    if (options_.weight_bits != 0 && !quantized_any_) warn("--quantize-weights found no weights to quantize");
    return changed;
  }

 private:
  bool lower(Function& function) {
    function.sweep();
    tied_ = transposed_weights(function);
    FixedValues fixed(function);
    return function.rewrite([&](const Node& node) -> std::optional<Values> {
      if (node.as<Attention>() != nullptr && options_.compute == ElementType::i16) is_exempt(node);
      if (!is_any_of<MatMul, Conv, Gather>(node.operation())) return std::nullopt;
      const size_t place = node.as<Gather>() != nullptr ? 0 : 1;
      Values operands = node.operands();
      const Value weights = operands[place];
      if (!is_float(weights.element()) || bit_width(weights.element()) > 32 || !fixed.contains(weights) ||
          fixed.contains(operands[1 - place])) {
        return std::nullopt;
      }
      if (const bool exempt = is_exempt(node);
          exempt || bit_width(weights.element()) <= 8 || dequantized_source(with_dequantize_last(weights))) {
        remark_missed({node.result()}, fmt::format("its weights stay as they are, because {}",
                                                   exempt ? "--keep-fp32 names it" : "they are quantized already"));
        return std::nullopt;
      }
      quantized_last_ = false;
      operands[place] = place == 0 ? lowered_table(*node.as<Gather>(), weights) : lowered(weights, 0, true);
      remark_on(node, weights, operands[place] != weights);
      return operands[place] == weights ? std::nullopt
                                        : std::optional(function.make_results(node.operation(), operands));
    });
  }

  void remark_on(const Node& node, Value weights, bool changed) const {
    const Values subject{node.result()};
    if (quantized_last_) return remark_applied(subject, fmt::format("its weights became int{}", options_.weight_bits));
    if (changed) remark_applied(subject, fmt::format("its weights became {}", long_name(options_.compute)));
    // A lookup in a few numbers is arithmetic on shapes.
    const bool is_table = node.as<Gather>() != nullptr;
    if (options_.weight_bits == 0 || (is_table && weights.type().element_count().value() < smallest_quantized)) return;
    const char* reason = is_table                     ? "they are not the table of a large vocabulary"
                         : node.as<Conv>() != nullptr ? "it is a convolution"
                         : weights.rank() != 2        ? "they are not one matrix"
                                                      : "they are too few to be worth the error";
    remark_missed(subject, fmt::format("its weights are not quantized, because {}", reason));
  }

  bool is_exempt(const Node& node) {
    bool exempt = false;
    for (size_t k = 0; k < patterns_.size(); ++k) {
      if (std::ranges::any_of(node.origins(), patterns_[k], &Origin::name)) matched_[k] = exempt = true;
    }
    return exempt;
  }

  Value lowered_table(const Gather& op, Value table) {
    // The matrices of experts, as pack-contractions looks for them.
    if (const auto* swap = table.as<Transpose>(); swap != nullptr && swap->order == Ints{0, 2, 1} && op.axis == 0) {
      const Value stack = table.operand(0);
      const Value rows = reshaped(stack, {stack.dim(0) * stack.dim(1), stack.dim(2)});
      const Value narrow = lowered(rows, 1, true);
      return narrow == rows ? table : swap_axes(reshaped(narrow, stack.shape()), 1, 2);
    }
    if (table.rank() != 2 || op.axis != 0) return table;
    if (tied_.contains(table)) return lowered(table, 1, true);
    if (table.type().element_count().value() < smallest_narrowed_table) return table;
    return lowered(table, 1, table.dim(0).value() >= fewest_words && table.dim(1).value() > widest_rotation);
  }

  /// `axis` is the one that a product sums over.
  Value lowered(Value weights, int64_t axis, bool may_quantize) {
    if (options_.weight_bits != 0 && may_quantize && weights.rank() == 2 && weights.dim(axis).value() >= int4_block &&
        weights.type().element_count().value() >= smallest_quantized) {
      quantized_any_ = quantized_last_ = true;
      return quantized(weights, axis, options_.weight_bits);
    }
    const bool narrows = is_half(options_.compute) && weights.element() == ElementType::f32;
    return narrows ? narrowed(weights, options_.compute) : weights;
  }

  PrecisionOptions options_;
  std::vector<NameTest> patterns_;
  std::vector<bool> matched_;
  bool quantized_any_ = false;
  bool quantized_last_ = false;
  // Of the current function.
  std::unordered_set<Value, ValueHash> tied_;
};

/// The type that callers use for part `position`.
ElementType outer_type(const std::vector<std::string>& names, const std::vector<Bundle>& bundles, int64_t position,
                       ElementType type, const PrecisionOptions& options) {
  const auto wanted = options.io.find(names.at(position));
  if (wanted == options.io.end() || wanted->second == type) return type;
  const bool bundled = std::ranges::any_of(bundles, [&](const Bundle& bundle) {
    return position >= bundle.first_part && position < bundle.first_part + bundle.part_count;
  });
  if (bundled) fail("--io-precision: {} is not a tensor of numbers", quote(wanted->first));
  if (!(is_float(type) && is_float(wanted->second)) && !(is_integer(type) && is_integer(wanted->second))) {
    fail("--io-precision: {} is {}, and cannot become {}", quote(wanted->first), long_name(type),
         long_name(wanted->second));
  }
  return wanted->second;
}

}  // namespace

Pipeline precision_passes(const PrecisionOptions& options, const Warn& warn) {
  Pipeline passes{{"tie-weights", on_each_function(tie_weights)}};
  const WeightLowering lowering(options);
  // A CPU rounds to int16 in a pass of its own, which leaves this one to check the patterns.
  const bool checks_patterns = options.compute == ElementType::i16 && !options.keep_fp32.empty();
  if (is_half(options.compute) || options.weight_bits != 0 || checks_patterns) {
    passes.push_back({"lower-precision",
                      [lowering, warn](Module& module) { return WeightLowering(lowering).run(module, warn); }, true});
  }
  passes.push_back({"delay-dequantize", on_each_function(delay_dequantize)});
  return in_stages({{precision_stage, passes}});
}

bool set_io_types(Module& module, const PrecisionOptions& options) {
  if (options.io.empty()) return false;
  for (const auto& [name, type] : options.io) {
    if (std::ranges::count(module.input_names, name) + std::ranges::count(module.output_names, name) > 0) continue;
    fail("--io-precision: the model has no input or output {}", quote(name));
  }
  const Function& inner = *module.entry;
  Function& outer = module.add_function(inner.name());
  Values arguments;
  for (const Value parameter : inner.parameters()) {
    Type type = parameter.type();
    type.element = outer_type(module.input_names, module.input_bundles, std::ssize(arguments), type.element, options);
    outer.set_origins({module.input_names[arguments.size()]});
    arguments.push_back(cast(outer.add_parameter(type), parameter.element()));
  }
  Values results = inline_body(outer, inner, arguments);
  for (int64_t k = 0; k < std::ssize(results); ++k) {
    outer.set_origins({module.output_names[k]});
    results[k] =
        cast(results[k], outer_type(module.output_names, module.output_bundles, k, results[k].element(), options));
  }
  outer.set_origins({});
  outer.set_results(results);
  outer.sweep();
  module.entry = &outer;
  module.remove_unused_functions();
  return true;
}

NameTest keeps_precision(const PrecisionOptions& options) {
  std::vector<NameTest> patterns;
  std::ranges::transform(options.keep_fp32, std::back_inserter(patterns), matcher_of);
  return [patterns](const std::string& name) {
    return std::ranges::any_of(patterns, [&](const NameTest& matches) { return matches(name); });
  };
}

}  // namespace onnxc::passes
