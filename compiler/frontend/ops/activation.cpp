#include "compiler/frontend/ops/activation.h"

#include <algorithm>
#include <cctype>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/random.h"
#include "compiler/support/text.h"

namespace onnxc::frontend::ops {
namespace {

Value hard_sigmoid(Value x, double alpha, double beta) { return clamp(x * alpha + beta, 0, 1); }

Value expm1(Value x) { return unary(ScalarOp::expm1, x); }

Value elu(Value x, double alpha, double /*beta*/ = 0) { return select(is_below(x, 0), expm1(x) * alpha, x); }

Value softplus(Value x, double /*alpha*/ = 0, double /*beta*/ = 0) { return unary(ScalarOp::softplus, x); }

constexpr Activation activations[] = {
    {"Relu", 6, 0, 0, 0, [](Value x, double, double) { return maximum(x, 0); }},
    {"Tanh", 0, 0, 0, 0, [](Value x, double, double) { return unary(ScalarOp::tanh, x); }},
    {"Sigmoid", 0, 0, 0, 0, [](Value x, double, double) { return unary(ScalarOp::sigmoid, x); }},
    {"Affine", 1, 2, 1, 0, [](Value x, double alpha, double beta) { return x * alpha + beta; }},
    {"Clip", 0, 2, 0, 0, clamp},
    {"ScaledTanh", 1, 2, 1, 1,
     [](Value x, double alpha, double beta) { return unary(ScalarOp::tanh, x * beta) * alpha; }},
    {"LeakyRelu", 6, 1, 0.01F, 0, [](Value x, double alpha, double) { return select(is_below(x, 0), x * alpha, x); }},
    {"ThresholdedRelu", 10, 1, 1, 0,
     [](Value x, double alpha, double) { return select(is_above(x, alpha), x, scalar_like(x, 0)); }},
    {"HardSigmoid", 6, 2, 0.2F, 0.5F, hard_sigmoid},
    {"HardSwish", 14, 0, 0, 0, [](Value x, double, double) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }},
    {"Elu", 6, 1, 1, 0, elu},
    {"Celu", 12, 1, 1, 0,
     [](Value x, double alpha, double) { return maximum(x, 0) + minimum(expm1(x / alpha) * alpha, 0); }},
    {"Softsign", 1, 0, 0, 0, [](Value x, double, double) { return x / (unary(ScalarOp::abs, x) + 1); }},
    {"Softplus", 1, 0, 0, 0, softplus},
    {"Mish", 18, 0, 0, 0, [](Value x, double, double) { return x * unary(ScalarOp::tanh, softplus(x)); }},
    {"Swish", 24, 1, 1, 0, [](Value x, double alpha, double) { return x * unary(ScalarOp::sigmoid, x * alpha); }},
};

Value gelu(const Op& op, Value x) {
  return unary(op.choice("approximate", {"none", "tanh"}) == "tanh" ? ScalarOp::gelu_tanh : ScalarOp::gelu, x);
}

/// The activation of the first input, times the second.
Builder gated(Value (*activate)(const Op&, Value)) {
  return [activate](Op& op) {
    const Value gate = op.input(0);
    require_float(gate);
    const Value value = with_shape(op.input(1), gate.shape(), "the gate and the value must have one shape");
    return cast(activate(op, widened(gate)) * widened(value), gate.element());
  };
}

Value shrink(Op& op) {
  const Value input = op.input(0);
  const Value x = is_float(input.element()) ? widened(input) : cast(input, ElementType::f64);
  const double bias = op.attribute("bias", 0.0F);
  const double limit = op.attribute("lambd", 0.5F);
  const Value high = select(is_above(x, limit), x - bias, scalar_like(x, 0));
  return cast(select(is_below(x, -limit), x + bias, high), input.element());
}

Results dropout(Op& op) {
  const Value x = op.input(0);
  const Value ratio = op.opset() >= 12 ? op.optional_input(1) : Value();
  if (const Value training = op.opset() >= 12 ? op.optional_input(2) : Value()) {
    const Value share = ratio ? as_scalar(ratio) : scalar(op.function(), Scalar::from_double(ElementType::f32, 0.5));
    const auto is_zero = [](Value value) { return uniform_value(value) && uniform_value(value)->as_double() == 0; };
    if (!is_zero(training) && !is_zero(share)) return dropped_out(op, x, select(as_scalar(training), share, 0));
  }
  const ElementType mask = op.opset() >= 10 ? ElementType::boolean : x.element();
  return Values{x, filled(op.function(), Scalar::from_int(mask, 1), x.shape())};
}

}  // namespace

const Activation& activation_named(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const Activation& activation : activations) {
    if (std::ranges::equal(activation.name, name, {}, lower, lower)) return activation;
  }
  unimplemented("the activation {} is not supported", quote(name));
}

void add_activations(Table& table) {
  for (const Activation& entry : activations) {
    if (entry.since == 0) continue;
    table.add(entry.name, since(entry.since), [&entry](Op& op) {
      const Value x = op.input(0);
      const double alpha = entry.parameters >= 1 ? op.attribute("alpha", entry.alpha) : 0;
      const double beta = entry.parameters >= 2 ? op.attribute("beta", entry.beta) : 0;
      return cast(entry.apply(widened(x), alpha, beta), x.element());
    });
  }
  table.add("Selu", since(6), [](Op& op) {
    const Value x = op.input(0);
    const bool old = op.opset() < 6;
    const Value y = elu(widened(x), op.attribute("alpha", old ? 1.6732F : 1.67326319F));
    return cast(y * op.attribute("gamma", old ? 1.0507F : 1.05070102F), x.element());
  });
  table.add("PRelu", since(7), [](Op& op) {
    const Value x = op.input(0);
    return select(is_below(x, 0), x * fitting(op.input(1), x.shape()), x);
  });
  table.add("Gelu", since(20), [](Op& op) { return gelu(op, op.input(0)); });
  table.add("GeGLU", since(29), gated(gelu));
  table.add("SwiGLU", since(28), gated([](const Op& op, Value x) {
              return activation_named("Swish").apply(x, op.attribute("alpha", 1.0F), 0);
            }));
  table.add("Shrink", since(9), shrink);
  table.add("Dropout", since(7), dropout).shaped_by({1, 2});
}

}  // namespace onnxc::frontend::ops
