#include "passes/precision/precision.h"

#include <algorithm>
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
#include "passes/precision/sensitive_weights.h"
#include "passes/precision/tie_weights.h"
#include "passes/simplify/delay_dequantize.h"

namespace onnxc::passes {
namespace {

using namespace ir;
using Warn = std::function<void(const std::string&)>;
using NameTest = std::function<bool(const std::string&)>;

/// With their scales, these blocks add a quarter and a half of a bit to each weight.
constexpr int64_t int8_block = 64;
constexpr int64_t shorter_block = 32;
/// Smaller matrices are not worth the error.
constexpr int64_t smallest_quantized = 1 << 12;
constexpr int64_t smallest_narrowed_table = 1 << 16;

NameTest matcher_of(std::string_view flag, const std::string& pattern) {
  try {
    return [regex = std::regex(pattern)](const std::string& name) {
      // The search recurses for each character.
      constexpr size_t longest_name = 2048;
      return std::regex_search(name.substr(0, longest_name), regex);
    };
  } catch (const std::regex_error& error) {
    throw UsageError(fmt::format("{}: {} is not a regular expression", flag, quote(pattern)), error.what());
  }
}

/// The patterns of one option, and which of them have matched a node.
class Patterns {
 public:
  Patterns(std::string_view flag, std::vector<std::string> texts)
      : flag_(flag), texts_(std::move(texts)), matched_(texts_.size()) {
    for (const std::string& text : texts_) tests_.push_back(matcher_of(flag, text));
  }

  [[nodiscard]] std::optional<size_t> last_match(const std::string& name) const {
    for (size_t k = tests_.size(); k-- > 0;) {
      if (tests_[k](name)) return k;
    }
    return std::nullopt;
  }

  /// Whether any matches one of the node's origins.
  bool note_matches(const Node& node) {
    bool any = false;
    for (size_t k = 0; k < tests_.size(); ++k) {
      if (std::ranges::any_of(node.origins(), tests_[k], &Origin::name)) matched_[k] = any = true;
    }
    return any;
  }

  void warn_of_unmatched(const Warn& warn, std::string_view wanted) const {
    for (size_t k = 0; k < texts_.size(); ++k) {
      if (!matched_[k]) warn(fmt::format("{} {} matches no node that has {}", flag_, quote(texts_[k]), wanted));
    }
  }

 private:
  std::string_view flag_;
  std::vector<std::string> texts_;
  std::vector<NameTest> tests_;
  std::vector<bool> matched_;
};

Patterns exempt_patterns(const PrecisionOptions& options) { return {"--keep-fp32", options.keep_fp32}; }

Patterns bits_patterns(const PrecisionOptions& options) {
  std::vector<std::string> texts;
  std::ranges::transform(options.node_bits, std::back_inserter(texts), &NodeBits::pattern);
  return {"--quantize-nodes", texts};
}

/// The bits of a quantized weight, and why they are not those of --quantize-weights.
struct Width {
  int64_t bits = 0;
  std::string_view reason;
};

/// On SmolLM2-135M, these matrices cause three quarters of the divergence of int5, and a sixth bit for them costs half
/// a bit for each weight of the model. After int6 come 8 bits, which only the vocabulary is given.
Width default_width(int64_t bits, Sensitivity sensitivity) {
  if (sensitivity == Sensitivity::vocabulary && is_split(bits)) return {bits == 5 ? 6 : 8, "they score a vocabulary"};
  if (bits != 5) return {bits};
  return {6, sensitivity == Sensitivity::attention ? "they feed attention" : "they narrow a wide layer"};
}

/// The place of the weights among the operands of a product, a convolution or a lookup.
std::optional<size_t> place_of_weights(const Node& node) {
  if (!is_any_of<MatMul, Conv, Gather>(node.operation())) return std::nullopt;
  return node.as<Gather>() != nullptr ? 0 : 1;
}

/// Blocks run along `axis`. Scales are bfloat16, which has the range of any weight, and the values are chosen for the
/// scales as they are stored.
Value quantized(Value matrix, int64_t axis, int64_t bits) {
  if (matrix.as<Transpose>() != nullptr && flipped(matrix) == matrix.operand(0)) {
    return flipped(quantized(matrix.operand(0), 1 - axis, bits));
  }
  Function& function = matrix.function();
  const int64_t block = bits == 8 ? int8_block : shorter_block;
  const int64_t within_byte = is_split(bits) ? bits : 0;
  const Value wide = cast(matrix, ElementType::f32);
  Values operands{wide, function.make(FitScales{axis, block, bits}, {wide})};
  const ElementType element = bits == 4 ? ElementType::i4 : ElementType::i8;
  operands[0] = function.make(Quantize{axis, block, element, within_byte}, operands);
  const Dequantize expand{.axis = axis, .block = block, .round_left = true, .bits = within_byte};
  return cast(function.make(expand, operands), matrix.element());
}

Value narrowed(Value weights, ElementType type) {
  Function& function = weights.function();
  if (const auto* op = weights.as<Transpose>()) return function.make(*op, {narrowed(weights.operand(0), type)});
  return cast(function.make(Narrow{type}, {weights}), ElementType::f32);
}

class WeightLowering {
 public:
  explicit WeightLowering(const PrecisionOptions& options)
      : options_(options), exempt_(exempt_patterns(options)), named_(bits_patterns(options)) {}

  bool run(Module& module, const Warn& warn) {
    const bool changed = on_each_function([&](Function& function) { return lower(function); })(module);
    exempt_.warn_of_unmatched(warn, "weights");
    named_.warn_of_unmatched(warn, "weights that can be quantized");
    if (options_.weight_bits != 0 && !quantized_any_) warn("--quantize-weights found no weights to quantize");
    return changed;
  }

 private:
  /// All readers of a matrix agree on its width, so that it is stored once.
  void choose_widths(const Function& function) {
    widths_.clear();
    for (const auto& node : function.nodes()) {
      const std::optional<size_t> place = place_of_weights(*node);
      if (!place) continue;
      for (const Origin& origin : node->origins()) {
        const std::optional<size_t> match = named_.last_match(origin.name);
        if (!match) continue;
        Width& width = widths_[stored_matrix(node->operand(place.value()))];
        width = {std::max(width.bits, options_.node_bits[match.value()].bits), "--quantize-nodes names it"};
      }
    }
    for (const auto& [weights, sensitivity] : sensitive_weights(function))
      widths_.try_emplace(weights, default_width(options_.weight_bits, sensitivity));
  }

  bool lower(Function& function) {
    function.sweep();
    tied_ = transposed_weights(function);
    choose_widths(function);
    FixedValues fixed(function);
    return function.rewrite([&](const Node& node) -> std::optional<Values> {
      if (node.as<Attention>() != nullptr && options_.compute == ElementType::i16) exempt_.note_matches(node);
      if (!place_of_weights(node)) return std::nullopt;
      const size_t place = place_of_weights(node).value();
      Values operands = node.operands();
      const Value weights = operands[place];
      if (!is_float(weights.element()) || bit_width(weights.element()) > 32 || !fixed.contains(weights) ||
          fixed.contains(operands[1 - place])) {
        return std::nullopt;
      }
      if (const bool exempt = exempt_.note_matches(node);
          exempt || bit_width(weights.element()) <= 8 || dequantized_source(with_dequantize_last(weights))) {
        remark_missed({node.result()}, fmt::format("its weights stay as they are, because {}",
                                                   exempt ? "--keep-fp32 names it" : "they are quantized already"));
        return std::nullopt;
      }
      const auto chosen = widths_.find(stored_matrix(weights));
      width_ = chosen != widths_.end() ? chosen->second : Width{options_.weight_bits};
      quantized_last_ = false;
      operands[place] = place == 0 ? lowered_table(*node.as<Gather>(), weights) : lowered(weights, 0, true);
      if (quantized_last_) named_.note_matches(node);
      remark_on(node, weights, operands[place] != weights);
      return operands[place] == weights ? std::nullopt
                                        : std::optional(function.make_results(node.operation(), operands));
    });
  }

  void remark_on(const Node& node, Value weights, bool changed) const {
    const Values subject{node.result()};
    if (quantized_last_) {
      const std::string because = width_.reason.empty() ? "" : fmt::format(", because {}", width_.reason);
      return remark_applied(subject, fmt::format("its weights became int{}{}", width_.bits, because));
    }
    if (changed) remark_applied(subject, fmt::format("its weights became {}", long_name(options_.compute)));
    // A lookup in a few numbers is arithmetic on shapes.
    const bool is_table = node.as<Gather>() != nullptr;
    if (width_.bits == 0 || (is_table && weights.type().element_count().value() < smallest_quantized)) return;
    const char* reason = is_table                     ? "they are not the table of a large vocabulary"
                         : node.as<Conv>() != nullptr ? "it is a convolution"
                         : weights.rank() != 2        ? "they are not one matrix"
                                                      : "they are too few to be worth the error";
    remark_missed(subject, fmt::format("its weights are not quantized, because {}", reason));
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
    return lowered(table, 1, is_vocabulary(table));
  }

  /// `axis` is the one that a product sums over.
  Value lowered(Value weights, int64_t axis, bool may_quantize) {
    if (width_.bits != 0 && may_quantize && weights.rank() == 2 && weights.dim(axis).value() >= shorter_block &&
        weights.type().element_count().value() >= smallest_quantized) {
      quantized_any_ = quantized_last_ = true;
      return quantized(weights, axis, width_.bits);
    }
    const bool narrows = is_half(options_.compute) && weights.element() == ElementType::f32;
    return narrows ? narrowed(weights, options_.compute) : weights;
  }

  PrecisionOptions options_;
  Patterns exempt_;
  Patterns named_;
  bool quantized_any_ = false;
  // Of the current function.
  std::unordered_set<Value, ValueHash> tied_;
  ValueMap<Width> widths_;
  // Of the current node.
  Width width_;
  bool quantized_last_ = false;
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
  if (is_half(options.compute) || options.weight_bits != 0 || !options.node_bits.empty() || checks_patterns) {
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
  return
      [patterns = exempt_patterns(options)](const std::string& name) { return patterns.last_match(name).has_value(); };
}

std::function<int64_t(const std::string&)> precision_classes(const PrecisionOptions& options) {
  if (options.keep_fp32.empty() && options.node_bits.empty()) return {};
  return [keeps = keeps_precision(options), patterns = bits_patterns(options),
          chosen = options.node_bits](const std::string& name) {
    const std::optional<size_t> match = patterns.last_match(name);
    const int64_t bits = match ? chosen[match.value()].bits : 0;
    // The bits of an exempt node still count for the other readers of its weights.
    return keeps(name) ? -1 - bits : bits;
  };
}

}  // namespace onnxc::passes
