#include "backends/cpu/passes/requantizing.h"

#include <algorithm>

#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/operands.h"
#include "passes/pipeline/matcher.h"
#include "passes/precision/quantized_values.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// Far beyond the steps of real models, and far from making a quotient overflow.
constexpr double largest_inverse_step = 0x1p40;

bool moves_elements(Value value) { return is_any_of<Transpose, Reshape>(value.node().operation()); }

/// Whether dividing all its operands by a positive number divides the result.
bool scales_with_operands(Value value) {
  return moves_elements(value) || is_map(value, ScalarOp::add) || is_map(value, ScalarOp::sub) ||
         is_map(value, ScalarOp::min) || is_map(value, ScalarOp::max);
}

bool is_single(Value value) { return value.type().element_count() == 1; }

/// Whether two zero points, of which either may be null, are one number.
bool are_same(Value a, Value b) {
  const auto number = [](Value x) { return x ? uniform_number(x) : 0.0; };
  if (number(a) && number(a) == number(b)) return true;
  return a && b && is_single(a) && without_reshapes(a) == without_reshapes(b);
}

Value zero_point_of(Value quantize) { return quantize.node().operands().size() == 3 ? quantize.operand(2) : Value(); }

/// The result of a Quantize by 1 less its zero point, as floats, without the way through integers.
Value centered_result(Value quantize) {
  const Value zero_point = zero_point_of(quantize);
  const Value rounded = map(ScalarOp::round, {quantize.operand(0)});
  const auto bound = [&](Scalar limit) {
    const Value number = scalar_like(rounded, limit.as_double());
    return zero_point ? number - as_f32(reshaped(zero_point, {})) : number;
  };
  const Value low = bound(Scalar::lowest(quantize.element()));
  const Value high = bound(Scalar::highest(quantize.element()));
  // As in a Quantize, NaN gives the lowest value.
  const Value raised = select(map(ScalarOp::less, {low, rounded}), rounded, low);
  return select(map(ScalarOp::less, {raised, high}), raised, high);
}

}  // namespace

Value Requantizing::scaled_sums(Value sums, Value scale) {
  const Value product = sums * scale;
  products_[product] = {sums, scale};
  return product;
}

bool Requantizing::is_round_trip(Value value) const {
  const std::optional<Quantized> x = as_quantized(value);
  return x && x->scale && folded_.contains(x->values) && x->values.uses() == 1 && value.uses() == 1 &&
         are_same(x->zero_point, zero_point_of(x->values));
}

bool Requantizing::follows_product(Value value) {
  if (value.uses() != 1) return false;
  if (products_.contains(value) || is_round_trip(value)) return true;
  return scales_with_operands(value) &&
         std::ranges::any_of(value.node().operands(), [&](Value operand) { return follows_product(operand); });
}

Value Requantizing::divided(Value value, Value step) {
  if (fixed_.contains(value)) return value / step;
  if (const std::optional<Quantized> x = as_quantized(value); x && x->scale) {
    return (is_round_trip(value) ? centered_result(x->values) : x->centered(ElementType::f32)) * (x->scale / step);
  }
  if (!follows_product(value)) return value * (1 / step);
  if (const auto product = products_.find(value); product != products_.end())
    return product->second.first * (product->second.second / step);
  Values operands;
  for (const Value operand : value.node().operands()) operands.push_back(divided(operand, step));
  return moves_elements(value) ? copy_node(value.function(), value.node(), operands).front()
                               : map(value.as<Map>()->op, operands);
}

Value Requantizing::fold(Value value) {
  if (value.as<Quantize>() == nullptr || value.as<Quantize>()->block != 1) return {};
  const Value x = value.operand(0);
  const Value scale = value.operand(1);
  const Value zero_point = zero_point_of(value);
  if (x.element() != ElementType::f32 || scale.element() != ElementType::f32 || !is_single(scale) ||
      (zero_point && !is_single(zero_point)) || !fixed_.contains(scale) || !follows_product(x)) {
    return {};
  }
  const Value step = reshaped(scale, {});
  if (weights_.largest(1 / map(ScalarOp::max, {step, scalar_like(step, 0)})) > largest_inverse_step) return {};
  const Value steps = divided(x, step);
  const Value folded = quantization(value.node().operation(), steps,
                                    {scalar_like(step, 1), are_same(zero_point, {}) ? Value() : zero_point});
  folded_.insert(folded);
  return folded;
}

}  // namespace onnxc::passes
