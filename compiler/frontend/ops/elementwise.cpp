#include <limits>

#include "compiler/frontend/ops/common.h"
#include "compiler/frontend/ops/families.h"

namespace onnxc::frontend::ops {
namespace {

struct DirectEntry {
  std::string_view name;
  int64_t since;
  ScalarOp op;
};

// clang-format off
constexpr DirectEntry direct_entries[] = {
    {"Abs", 6, ScalarOp::abs},          {"Neg", 6, ScalarOp::neg},            {"Sign", 9, ScalarOp::sign},
    {"Floor", 6, ScalarOp::floor},      {"Ceil", 6, ScalarOp::ceil},          {"Round", 11, ScalarOp::round},
    {"Sqrt", 6, ScalarOp::sqrt},        {"Exp", 6, ScalarOp::exp},            {"Log", 6, ScalarOp::log},
    {"Erf", 9, ScalarOp::erf},          {"Tanh", 6, ScalarOp::tanh},          {"Sigmoid", 6, ScalarOp::sigmoid},
    {"Sin", 7, ScalarOp::sin},          {"Cos", 7, ScalarOp::cos},            {"Tan", 7, ScalarOp::tan},
    {"Asin", 7, ScalarOp::asin},        {"Acos", 7, ScalarOp::acos},          {"Atan", 7, ScalarOp::atan},
    {"Sinh", 9, ScalarOp::sinh},        {"Cosh", 9, ScalarOp::cosh},          {"Asinh", 9, ScalarOp::asinh},
    {"Acosh", 9, ScalarOp::acosh},      {"Atanh", 9, ScalarOp::atanh},        {"IsNaN", 9, ScalarOp::is_nan},
    {"Add", 7, ScalarOp::add},          {"Sub", 7, ScalarOp::sub},            {"Mul", 7, ScalarOp::mul},
    {"Div", 7, ScalarOp::div},          {"Not", 1, ScalarOp::bit_not},        {"And", 7, ScalarOp::bit_and},
    {"Or", 7, ScalarOp::bit_or},        {"Xor", 7, ScalarOp::bit_xor},        {"BitwiseNot", 18, ScalarOp::bit_not},
    {"BitwiseAnd", 18, ScalarOp::bit_and}, {"BitwiseOr", 18, ScalarOp::bit_or}, {"BitwiseXor", 18, ScalarOp::bit_xor},
    {"Equal", 7, ScalarOp::equal},      {"Less", 7, ScalarOp::less},          {"LessOrEqual", 12, ScalarOp::less_equal},
    {"Where", 9, ScalarOp::select},
};
// clang-format on

Value fold_inputs(Op& op, ScalarOp combine) {
  const Values inputs = op.inputs();
  // Going straight to the final shape spares a copy for each input whose open sizes might widen the result.
  Shape shape;
  for (const Value input : inputs) shape = broadcast_shapes(op.function(), shape, input.shape());
  Value result = fitting(inputs.front(), shape);
  for (size_t k = 1; k < inputs.size(); ++k) result = map(combine, {result, fitting(inputs[k], shape)});
  return result;
}

Value power(Op& op) {
  const Value base = op.input(0);
  const Value exponent = op.input(1);
  if (is_float(base.element()) || !is_float(exponent.element())) {
    // A narrow type cannot hold every exponent, and an integer that wraps may change its sign.
    const Value wide = is_float(base.element()) ? widened(base) : cast(base, ElementType::i64);
    const Value x = base.element() == exponent.element() ? base : wide;
    return cast(map(ScalarOp::pow, {x, cast(exponent, x.element())}), base.element());
  }
  return cast(map(ScalarOp::pow, {cast(base, ElementType::f64), cast(exponent, ElementType::f64)}), base.element());
}

Value modulo(Op& op) {
  const Value divisor = op.input(1);
  const bool truncates = op.flag("fmod");
  const Value rest = map(truncates ? ScalarOp::rem : ScalarOp::mod, {op.input(0), divisor});
  if (truncates || !is_float(rest.element())) return rest;
  // A zero has the sign of the divisor too.
  const Value zero = scalar_like(rest, 0);
  return select(is_same(rest, zero), select(is_below(divisor, 0), scalar_like(rest, -0.0), zero), rest);
}

Value bit_shift(Op& op) {
  static_cast<void>(op.required<std::string>("direction"));
  const Value x = op.input(0);
  if (op.choice("direction", {"LEFT", "RIGHT"}) == "LEFT") return map(ScalarOp::shift_left, {x, op.input(1)});
  if (!is_signed_integer(x.element())) return map(ScalarOp::shift_right, {x, op.input(1)});
  // The IR's shift brings in zeros, which are ones to the complement of a negative number.
  const Value sign = select(is_below(x, 0), scalar_like(x, -1), 0);
  return map(ScalarOp::bit_xor, {map(ScalarOp::shift_right, {map(ScalarOp::bit_xor, {x, sign}), op.input(1)}), sign});
}

Value is_infinite(Op& op) {
  const Value x = widened(op.input(0));
  require_float(x);
  const auto matches = [&](std::string_view attribute, double sign) {
    const Value same = is_same(x, scalar_like(x, sign * std::numeric_limits<double>::infinity()));
    return op.flag(attribute, true) ? same : both(same, bool_scalar(op.function(), false));
  };
  return map(ScalarOp::bit_or, {matches("detect_positive", 1), matches("detect_negative", -1)});
}

Value clip(Op& op) {
  Value x = op.input(0);
  if (const Value low = op.optional_input(1)) x = maximum(x, as_scalar(low));
  if (const Value high = op.optional_input(2)) x = minimum(x, as_scalar(high));
  return x;
}

}  // namespace

void add_elementwise(Table& table) {
  for (const DirectEntry& entry : direct_entries) {
    table.add(entry.name, since(entry.since), [scalar_op = entry.op](Op& op) {
      Values operands;
      for (int k = 0; k < arity(scalar_op); ++k) operands.push_back(op.input(k));
      return map(scalar_op, operands);
    });
  }
  table.add("Greater", since(7), [](Op& op) { return map(ScalarOp::less, {op.input(1), op.input(0)}); });
  table.add("GreaterOrEqual", since(12), [](Op& op) { return map(ScalarOp::less_equal, {op.input(1), op.input(0)}); });
  table.add("Reciprocal", since(6), [](Op& op) { return 1 / op.input(0); });
  table.add("Pow", since(7), power);
  table.add("Mod", since(10), modulo);
  table.add("BitShift", since(11), bit_shift);
  table.add("IsInf", since(10), is_infinite);
  table.add("Sum", since(6), [](Op& op) { return fold_inputs(op, ScalarOp::add); });
  table.add("Min", since(6), [](Op& op) { return fold_inputs(op, ScalarOp::min); });
  table.add("Max", since(6), [](Op& op) { return fold_inputs(op, ScalarOp::max); });
  table.add("Mean", since(6),
            [](Op& op) { return fold_inputs(op, ScalarOp::add) / static_cast<double>(op.input_count()); });
  table.add("Clip", since(6), [](Op& op) {
    constexpr float largest = std::numeric_limits<float>::max();
    return clamp(op.input(0), op.attribute("min", -largest), op.attribute("max", largest));
  });
  table.add("Clip", since(11), clip);
}

}  // namespace onnxc::frontend::ops
