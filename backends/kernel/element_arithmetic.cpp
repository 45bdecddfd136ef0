#include <limits>

#include "backends/kernel/elements.h"
#include "backends/kernel/maths.h"
#include "compiler/support/error.h"

namespace onnxc::kernel {
namespace {

using ir::ScalarOp;

/// Drops the range and precision that a register has beyond `type`.
Value narrowed(ElementType type, const Value& value) {
  const bool wider = type != ElementType::boolean && bit_width(type) < 8 * bytes_of(value.base());
  return wider ? decode(type, encode(type, value)) : value;
}

Value less(ElementType type, const Value& a, const Value& b) {
  return binary(is_float(type) || is_signed_integer(type) ? Op::less : Op::less_unsigned, a, b);
}

Value cast(ElementType from, const Value& value, ElementType to) {
  if (to == ElementType::boolean) return not_equal(value, 0);
  const Base base = register_base(to);
  if (!is_float(from)) return is_signed_integer(from) ? convert(value, base) : convert_unsigned(value, base);
  if (is_float(to)) return convert(value, base);
  if (to == ElementType::u64) return convert_unsigned(value, base);
  return convert(convert(value, to == ElementType::u32 || to == ElementType::i64 ? Base::i64 : Base::i32), base);
}

Value divide_integers(ScalarOp op, ElementType type, const Value& a, const Value& b) {
  const bool is_signed = is_signed_integer(type);
  const Value by_zero = equal(b, 0);
  // The hardware traps on a zero divisor, and on the lowest number over -1.
  const Value by_minus_one = equal(b, is_signed ? -1 : 0);
  const Value divisor = select(by_zero | by_minus_one, 1, b);
  if (op != ScalarOp::div) return binary(is_signed ? Op::rem : Op::rem_unsigned, a, divisor);
  const Value exact = binary(is_signed ? Op::div : Op::div_unsigned, a, divisor);
  return select(by_zero, 0, select(by_minus_one, -exact, exact));
}

Value remainder_of(ScalarOp op, ElementType type, const Value& a, const Value& b) {
  const Value rest = is_float(type) ? library_function("fmod", {a, b}) : divide_integers(op, type, a, b);
  if (op == ScalarOp::rem || is_unsigned_integer(type)) return rest;
  const Value negative = rest < 0;
  const Value signs_differ = not_equal(negative, b < 0);
  const Value adjust = not_equal(rest, 0) & signs_differ;
  return select(adjust, rest + b, rest);
}

Value integer_power(ElementType type, const Value& base, const Value& exponent) {
  Builder& builder = *base.builder();
  const Type shape{base.base(), std::max(base.lanes(), exponent.lanes())};
  const Variable result(builder, shape, 1);
  const Variable square(builder, shape, base);
  const Variable bits(builder, shape, exponent);
  builder.repeat_while([&] { return any(not_equal(bits.get(), 0)); },
                       [&] {
                         const Value factor = square.get();
                         const Value used = select(equal(bits.get() & 1, 0), 1, factor);
                         result.set(result.get() * used);
                         square.set(factor * factor);
                         bits.set(bits.get() >> 1);
                       });
  if (!is_signed_integer(type)) return result.get();
  // A negative power truncates to 0, unless the base is 1 or -1.
  const Value fraction = not_equal(unary(Op::abs, base), 1);
  const Value vanishes = (exponent < 0) & fraction;
  return select(vanishes, 0, result.get());
}

Value extreme(ScalarOp op, ElementType type, const Value& a, const Value& b) {
  // This order gives `a` if either is NaN. For a constant `b`, the test that follows folds away.
  const Value picked = select(op == ScalarOp::min ? less(type, b, a) : less(type, a, b), b, a);
  // With `b` itself as the NaN, LLVM would join the two selects, and no longer see a minimum or a maximum.
  return is_float(type) ? select(is_nan(b), std::numeric_limits<double>::quiet_NaN(), picked) : picked;
}

Value shift(ScalarOp op, ElementType type, const Value& a, const Value& b) {
  const int width = bit_width(type);
  const Value amount = b & (width - 1);
  const Value bits = width < 8 ? a & ((1 << width) - 1) : a;
  const Value shifted = op == ScalarOp::shift_left ? bits << amount : bits >> amount;
  return select(binary(Op::less_unsigned, b, width), shifted, 0);
}

Value apply_unary(ScalarOp op, ElementType type, const Value& x) {
  switch (op) {
    case ScalarOp::neg:
      return -x;
    case ScalarOp::abs:
      return is_unsigned_integer(type) ? x : unary(Op::abs, x);
    case ScalarOp::sign: {
      const Value unless_positive = select(less(type, x, 0), -1, x);
      return select(less(type, 0, x), 1, unless_positive);
    }
    case ScalarOp::floor:
      return unary(Op::floor, x);
    case ScalarOp::ceil:
      return unary(Op::ceil, x);
    case ScalarOp::round:
      return unary(Op::round, x);
    case ScalarOp::sqrt:
      return unary(Op::sqrt, x);
    case ScalarOp::exp:
      return exp(x);
    case ScalarOp::erf:
      return erf(x);
    case ScalarOp::tanh:
      return tanh(x);
    case ScalarOp::sigmoid:
      return sigmoid(x);
    case ScalarOp::softplus:
      return softplus(x);
    case ScalarOp::gelu:
      return gelu(x);
    case ScalarOp::gelu_tanh:
      return gelu_tanh(x);
    case ScalarOp::is_nan:
      return is_nan(x);
    case ScalarOp::bit_not:
      return inverted(x);
    default:
      return library_function(name_of(op), {x});
  }
}

Value apply_binary(ScalarOp op, ElementType type, const Value& a, const Value& b) {
  switch (op) {
    case ScalarOp::add:
      return a + b;
    case ScalarOp::sub:
      return a - b;
    case ScalarOp::mul:
      return a * b;
    case ScalarOp::div:
      return is_float(type) ? a / b : divide_integers(op, type, a, b);
    case ScalarOp::rem:
    case ScalarOp::mod:
      return remainder_of(op, type, a, b);
    case ScalarOp::pow:
      return is_float(type) ? library_function("pow", {a, b}) : integer_power(type, a, b);
    case ScalarOp::min:
    case ScalarOp::max:
      return extreme(op, type, a, b);
    case ScalarOp::bit_and:
      return a & b;
    case ScalarOp::bit_or:
      return a | b;
    case ScalarOp::bit_xor:
      return binary(Op::bit_xor, a, b);
    case ScalarOp::shift_left:
    case ScalarOp::shift_right:
      return shift(op, type, a, b);
    case ScalarOp::equal:
      return equal(a, b);
    case ScalarOp::less:
      return less(type, a, b);
    case ScalarOp::less_equal:
      return binary(is_unsigned_integer(type) ? Op::less_equal_unsigned : Op::less_equal, a, b);
    default:
      bug("{} does not take two operands", name_of(op));
  }
}

}  // namespace

Value apply(ScalarOp op, ElementType type, const Values& arguments, ElementType result) {
  const Value& x = arguments.front();
  if (op == ScalarOp::select) return select(x, arguments[1], arguments[2]);
  if (op == ScalarOp::bitcast) return decode(result, bitcast(encode(type, x), storage_base(result)));
  if (op == ScalarOp::cast) return narrowed(result, cast(type, x, result));
  return narrowed(result, arguments.size() == 1 ? apply_unary(op, type, x) : apply_binary(op, type, x, arguments[1]));
}

}  // namespace onnxc::kernel
