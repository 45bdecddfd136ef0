#include "passes/simplify/arithmetic.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/ir/build.h"
#include "passes/pipeline/matcher.h"

// Each rule gives a value that broadcasts to the Map's shape.

namespace onnxc::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

bool is_commutative(ScalarOp op) {
  using enum ScalarOp;
  constexpr std::array commutative{add, mul, min, max, bit_and, bit_or, bit_xor, equal};
  return std::ranges::count(commutative, op) > 0;
}

/// The least that a Map needs to read in place of `operand`.
Value unstretched(Value operand) {
  if (const std::optional<Scalar> element = uniform_element(operand)) return scalar(operand.function(), *element);
  if (operand.as<ir::Broadcast>() == nullptr) return operand;
  const Value source = operand.operand(0);
  const auto is_settled = [](const Dim& from, const Dim& to) { return from == 1 || from == to; };
  const bool settled = std::ranges::equal(source.shape(), std::span(operand.shape()).last(source.rank()), is_settled);
  return settled ? source : operand;
}

Value canonical_operands(Value value) {
  const ir::Map& map = *value.as<ir::Map>();
  ir::Values operands = value.node().operands();
  for (Value& operand : operands) operand = unstretched(operand);
  if (is_commutative(map.op) && is_literal(operands[0]) && !is_literal(operands[1]))
    std::swap(operands[0], operands[1]);
  return operands == value.node().operands() ? Value() : value.function().make(map, operands);
}

bool holds_every_value(ElementType from, ElementType to) {
  if (from == ElementType::string || to == ElementType::string || to == ElementType::f8e8m0) return false;
  if (from == ElementType::boolean) return true;
  if (is_integer(from) && is_integer(to)) {
    return bit_width(to) > bit_width(from) && (is_signed_integer(to) || is_unsigned_integer(from));
  }
  if (!is_float(to)) return false;
  if (is_integer(from)) return bit_width(to) >= 16 && 2 * bit_width(from) <= bit_width(to);
  return bit_width(to) >= 32 && bit_width(to) > bit_width(from);
}

Value simplify_cast(Value x, ElementType target) {
  if (x.element() == target) return x;
  const bool exact = is_map(x, ScalarOp::cast) && holds_every_value(x.operand(0).element(), x.element());
  return exact && target != ElementType::string ? cast(x.operand(0), target) : Value();
}

Value simplify_select(Value condition, Value if_true, Value if_false) {
  if (if_true == if_false) return if_true;
  if (const std::optional<double> truth = uniform_number(condition)) return *truth != 0 ? if_true : if_false;
  return is_map(condition, ScalarOp::bit_not) ? select(condition.operand(0), if_false, if_true) : Value();
}

Value simplify_power(Value x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == -1 && is_float(x.element())) return 1.0 / x;
  // In a narrow float, rounding the square would show.
  if (is_float(x.element()) && bit_width(x.element()) < 32) return {};
  if (exponent == 3) return x * x * x;
  return exponent == 4 ? (x * x) * (x * x) : Value();
}

/// Dividing by a power of two is multiplying by another.
Value simplify_division(Value x, Scalar divisor) {
  int exponent = 0;
  if (!is_float(x.element()) || std::abs(std::frexp(divisor.as_double(), &exponent)) != 0.5) return {};
  const double reciprocal = 1 / divisor.as_double();
  const bool exact = Scalar::from_double(x.element(), reciprocal).as_double() == reciprocal;
  return exact && std::isnormal(static_cast<float>(reciprocal)) ? x * reciprocal : Value();
}

/// The right operand that leaves the left one as it is. For a float sum that is -0, since -0 + 0 is 0.
std::optional<Scalar> neutral_element(ScalarOp op, ElementType type) {
  // clang-format off
  switch (op) {
    case ScalarOp::add: return Scalar::from_double(type, -0.0);
    case ScalarOp::sub: case ScalarOp::bit_or: case ScalarOp::bit_xor: return Scalar::from_double(type, 0);
    case ScalarOp::mul: case ScalarOp::div: return Scalar::from_double(type, 1);
    case ScalarOp::min: return Scalar::highest(type);
    case ScalarOp::max: return Scalar::lowest(type);
    case ScalarOp::bit_and: return Scalar::from_int(type, -1);
    default: return std::nullopt;
  }
  // clang-format on
}

Value simplify_with_constant(ScalarOp op, Value x, Value constant) {
  const std::optional<Scalar> right = uniform_element(constant);
  if (!right) return {};
  if (right == neutral_element(op, x.element())) return x;
  if (op == ScalarOp::bit_and && right->bits() == 0) return constant;
  if (op == ScalarOp::bit_or && right == Scalar::from_int(x.element(), -1)) return constant;
  if (op == ScalarOp::pow) return simplify_power(x, right->as_double());
  return op == ScalarOp::div ? simplify_division(x, *right) : Value();
}

/// Bounds on the elements of an integer constant, or of a view of a range such as 0, 1, 2.
std::optional<Range> integer_range(Value x) {
  if (x.element() != ElementType::i64) return std::nullopt;
  while (is_view(x)) x = x.operand(0);
  if (const std::optional<Scalar> element = uniform_element(x)) return Range{element->as_int(), element->as_int()};
  const auto* compute = x.as<ir::Compute>();
  if (compute == nullptr || compute->element.kind() != ir::Expr::Kind::dim) return std::nullopt;
  return compute->element.dim().range();
}

/// A mask that lets every query see every key is exported as `positions >= 0`.
Value simplify_comparison(ScalarOp op, Value left, Value right) {
  const std::optional<Range> a = integer_range(left);
  const std::optional<Range> b = integer_range(right);
  if (!a || !b) return {};
  const bool is_strict = op == ScalarOp::less;
  const bool always = is_strict ? a->max < b->min : a->max <= b->min;
  const bool never = is_strict ? b->max <= a->min : b->max < a->min;
  return always || never ? scalar(left.function(), Scalar::from_int(ElementType::boolean, always ? 1 : 0)) : Value();
}

Value apply_identities(Value value) {
  const ScalarOp op = value.as<ir::Map>()->op;
  const Value x = value.operand(0);
  if (op == ScalarOp::cast) return simplify_cast(x, value.element());
  if (op == ScalarOp::select) return simplify_select(x, value.operand(1), value.operand(2));
  if (op == ScalarOp::less || op == ScalarOp::less_equal) return simplify_comparison(op, x, value.operand(1));
  if ((op == ScalarOp::neg || op == ScalarOp::bit_not) && is_map(x, op)) return x.operand(0);
  return arity(op) == 2 ? simplify_with_constant(op, x, value.operand(1)) : Value();
}

}  // namespace

Value simplify_map(Value value) {
  Value simpler = canonical_operands(value);
  if (!simpler) simpler = apply_identities(value);
  return simpler ? stretched(simpler, value.shape()) : Value();
}

}  // namespace onnxc::passes
