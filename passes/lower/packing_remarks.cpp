#include "passes/lower/packing_remarks.h"

#include <fmt/core.h>

#include <algorithm>

#include "compiler/ir/classify.h"
#include "passes/analysis/slow_paths.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// Far more than exporters and the earlier passes put between a stored weight and its product.
constexpr int most_steps = 16;
/// A product of operands with so few elements is arithmetic on shapes or coordinates.
constexpr int64_t few_elements = 64;

int64_t most_elements(Value value) { return value.type().element_count().range().max; }

/// If `weights` are made of quantized ones, the last step on their way that does more than move or convert them.
Value last_change_to_quantized(Value weights) {
  Value change;
  for (int step = 0; step < most_steps && !weights.node().operands().empty(); ++step) {
    const bool moves = is_any_of<Transpose, Concat>(weights.node().operation()) || is_map(weights, ScalarOp::cast);
    if (!change && !moves) change = weights;
    const Value source = std::ranges::max(weights.node().operands(), {}, most_elements);
    if (bit_width(source.element()) <= 8) return change ? change : weights;
    weights = source;
  }
  return {};
}

std::string why_expanded(Value contraction, Value change) {
  if (contraction.as<Conv>() != nullptr) return "a convolution of floats cannot read them quantized";
  if (const auto* blocks = change.as<Dequantize>()) {
    if (!is_integer(change.operand(0).element()))
      return fmt::format("the kernels cannot read {}", long_name(change.operand(0).element()));
    if (blocks->block == 1) return name_in_model(change) + " has a scale for each term of a sum";
    return fmt::format("{} has them in blocks of {}, which the kernels cannot read in this layout",
                       name_in_model(change), blocks->block);
  }
  if (is_map(change, ScalarOp::mul)) return name_in_model(change) + " multiplies them";
  return name_in_model(change) + " changes them in a way that the kernels cannot follow";
}

}  // namespace

void remark_packed(Value contraction, Value weights, ElementType stored) {
  if (const Value change = most_elements(weights) > few_weights ? last_change_to_quantized(weights) : Value()) {
    remark_missed({contraction}, "its weights are expanded in every run, because " + why_expanded(contraction, change));
  } else {
    remark_applied({contraction}, fmt::format("runs as a GEMM, on weights that are packed as {}", long_name(stored)));
  }
}

void remark_packed(Value contraction, const BlockFormat& format) {
  remark_applied({contraction}, fmt::format("runs as a GEMM, on weights that stay at {} bits, in blocks of {}",
                                            format.bits, format.block));
}

void remark_not_packed(Value contraction) {
  const Values& operands = contraction.node().operands();
  if (most_elements(std::ranges::max(operands, {}, most_elements)) <= few_elements) return;
  const bool is_conv = contraction.as<Conv>() != nullptr;
  if (is_conv && contraction.as<Conv>()->groups > 1 && operands[1].dim(1) == 1) return;
  const ElementType type = contraction.element();
  const std::string reason =
      !is_float(type) || bit_width(type) > 32 ? fmt::format("there is no GEMM kernel for {}", long_name(type))
      : is_conv && !static_sizes(operands[1].shape())
          ? "the shape of its weights is open; --dim or --shapes can pin it"
          : fmt::format("it has too few {} to fill a vector", is_conv ? "output channels in a group" : "columns");
  remark_missed({contraction}, "runs as plain loops, because " + reason);
}

}  // namespace onnxc::passes
