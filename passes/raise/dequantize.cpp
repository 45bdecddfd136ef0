#include "passes/raise/dequantize.h"

#include <algorithm>

#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/packing.h"
#include "passes/analysis/fixed_values.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/pattern.h"
#include "passes/pipeline/remarks.h"
#include "passes/simplify/delay_dequantize.h"

namespace onnxc::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

bool is_code(Value x) { return (is_integer(x.element()) || is_float(x.element())) && bit_width(x.element()) <= 8; }

bool widens_codes(const ir::Node& node) {
  return node.types().size() == 1 && is_map(node.result(), ScalarOp::cast) && is_code(node.operand(0));
}

/// `x` as the integer `type` if all its elements are known to be values of that type, and else `x`.
Value narrowed_exactly(Value x, ElementType type) {
  if (x.as<ir::Reshape>() != nullptr) return reshaped(narrowed_exactly(x.operand(0), type), x.shape());
  if (widens_codes(x.node()) && x.operand(0).element() == type) return x.operand(0);
  if (const auto* op = x.as<ir::Dequantize>(); op != nullptr && op->levels.empty() && x.node().operands().size() == 2)
    return uniform_number(x.operand(1)) == 1 && x.operand(0).element() == type ? x.operand(0) : x;
  const auto* source = x.as<ir::Constant>();
  if (source == nullptr || !is_integer(type)) return x;
  Tensor narrow = Tensor::zeros(type, source->tensor.shape());
  for (int64_t k = 0; k < narrow.size(); ++k) {
    narrow.set(k, source->tensor.at(k).cast(type));
    if (narrow.at(k).as_double() != source->tensor.at(k).as_double()) return x;
  }
  return constant(x.function(), narrow);
}

class Raiser {
 public:
  explicit Raiser(const ir::Function& function) : fixed_(function) {}

  Value raised(Value value) {
    if (ir::is_any_of<ir::MatMul, ir::Conv>(value.node().operation())) return with_raised_operands(value.node());
    if (value.as<ir::Map>() == nullptr) return with_dequantize_last(value);
    // Weights are raised step by step, so that views may come between the steps.
    if (fixed_.contains(value) && value.rank() >= 2) return raised_weights(value);
    return is_map(value, ScalarOp::mul) ? spelled_out(value) : value;
  }

 private:
  Value with_raised_operands(const ir::Node& product) {
    const ir::Values operands{spelled_out(product.operand(0)), spelled_out(product.operand(1))};
    return operands == product.operands() ? product.result() : product.function().make(product.operation(), operands);
  }

  [[nodiscard]] Value spelled_out(Value value) const {
    const bool is_real = value.element() == ElementType::f32;
    const auto found = is_real || value.element() == ElementType::i32 ? match(value, spelled_out_) : std::nullopt;
    if (!found || (*found)[codes_].shape() != value.shape()) return value;
    const Value codes = (*found)[codes_];
    const Value scale = (*found)[scale_];
    const Value zero_point = (*found)[zero_point_] ? narrowed_exactly((*found)[zero_point_], codes.element()) : Value();
    if (is_real) {
      if (scale && scale.shape() == codes.shape()) return value;
      return quantization(ir::Dequantize{}, codes, {scale ? scale : scalar_like(value, 1), zero_point});
    }
    const bool centers = !scale && is_integer(codes.element()) && bit_width(codes.element()) == 8 &&
                         (!zero_point || zero_point.element() == codes.element());
    return centers ? quantization(ir::Center{}, codes, {zero_point}) : value;
  }

  static Value raised_weights(Value value) {
    if (widens_codes(value.node()) && (value.element() == ElementType::f32 || ir::is_half(value.element()))) {
      const Value one = scalar(value.function(), Scalar::from_double(ElementType::f32, 1));
      return cast(quantization(ir::Dequantize{}, value.operand(0), {one}), value.element());
    }
    const Value raised =
        is_map(value, ScalarOp::sub)
            ? absorbed(value, value.operand(0), value.operand(1))
            : either_order(value, ScalarOp::mul, [&](Value a, Value b) { return absorbed(value, a, b); });
    return raised ? raised : value;
  }

  /// `step` subtracts `amount` from `weights`, or multiplies them by it.
  static Value absorbed(Value step, Value weights, Value amount) {
    const auto* op = weights.as<ir::Dequantize>();
    if (op == nullptr || op->block > 1 || !op->levels.empty() || weights.type() != step.type() ||
        amount.shape() == weights.shape()) {
      return {};
    }
    const Value codes = weights.operand(0);
    const Value zero_point = weights.node().operands().size() == 3 ? weights.operand(2) : Value();
    const bool unscaled = uniform_number(weights.operand(1)) == 1;
    if (is_map(step, ScalarOp::sub)) {
      if (!unscaled || zero_point) return {};
      return quantization(*op, codes, {weights.operand(1), narrowed_exactly(amount, codes.element())});
    }
    const Value scale = unscaled ? amount : as_f32(weights.operand(1)) * amount;
    if (scale.shape() == weights.shape()) {
      remark_missed({step, weights}, "stays apart from the dequantization, because each weight would need a scale");
      return {};
    }
    remark_applied({step, weights}, "became the scale of quantized weights");
    return quantization(*op, codes, {scale, zero_point});
  }

  [[nodiscard]] pattern::Pattern dequantization() const {
    using namespace pattern;
    const Pattern wide = through([](Value x) { return widens_codes(x.node()) ? x.operand(0) : Value(); }, codes_);
    const Pattern steps = one_of(sub(wide, zero_point_), wide);
    return one_of(mul(steps, scale_), steps);
  }

  FixedValues fixed_;
  const pattern::Pattern codes_ = pattern::any();
  const pattern::Pattern zero_point_ = pattern::any();
  const pattern::Pattern scale_ = pattern::any();
  const pattern::Pattern spelled_out_ = dequantization();
};

}  // namespace

bool raise_dequantize(ir::Function& function) {
  const auto reads_codes = [](const auto& node) { return widens_codes(*node) || is_quantization(node->operation()); };
  if (std::ranges::none_of(function.nodes(), reads_codes)) return false;
  Raiser raiser(function);
  return rewrite_values(function, [&](Value value) {
    const Value raised = raiser.raised(value);
    return raised == value ? Value() : raised;
  });
}

}  // namespace onnxc::passes
