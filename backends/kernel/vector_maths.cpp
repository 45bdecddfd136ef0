#include "backends/kernel/vector_maths.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/kernel/elements.h"
#include "backends/kernel/float_bits.h"
#include "backends/kernel/maths.h"
#include "backends/kernel/vector_exponentials.h"
#include "backends/kernel/vector_trigonometry.h"

namespace onnxc::kernel {
namespace {

using ir::ScalarOp;

/// The error of a power by multiplication grows with the exponent, and twice as fast after a reciprocal. Up to this
/// many roundings it stays within that of the general form.
constexpr double most_roundings = 5;
/// An f32 has the spare digits of an f64 for more, but the general form is then no slower.
constexpr double largest_multiplied_exponent = 256;

/// For an exponent that is half of an integer, and not 0.
Value power_by_multiplying(Value x, double exponent) {
  Value result;
  const auto count = static_cast<int64_t>(std::abs(exponent));
  if (exponent != std::trunc(exponent)) {
    // Unlike a root, these powers take -0 and -infinity to be positive.
    const Value infinite = equal(x, -infinity);
    x = select(infinite, infinity, x + 0.0);
    result = exponent < 0 ? 1 / unary(Op::sqrt, x) : unary(Op::sqrt, x);
  }
  if (count == 0) return result;
  // The reciprocal comes first, or a tiny result would overflow on the way.
  Value square = exponent < 0 ? 1 / x : x;
  for (int64_t bits = count; bits != 0; bits >>= 1) {
    if ((bits & 1) != 0) result = result ? result * square : square;
    if (bits > 1) square = square * square;
  }
  return result;
}

Value power(const Value& x, const Value& y, const ir::Expr& exponent) {
  const double known = exponent.kind() == ir::Expr::Kind::constant ? exponent.value().as_double() : 0;
  if (std::abs(known) == 0.25 || std::abs(known) == 0.75) {
    const Value root = power_by_multiplying(x, 0.5);
    const Value fourth_root = unary(Op::sqrt, root);
    const Value result = std::abs(known) == 0.25 ? fourth_root : root * fourth_root;
    return known < 0 ? 1 / result : result;
  }
  if (known == 0 || 2 * known != std::trunc(2 * known)) return vectors::pow(x, y);
  if ((known < 0 ? -2 * known : known) <= most_roundings) return power_by_multiplying(x, known);
  if (x.base() == Base::f64 || std::abs(known) > largest_multiplied_exponent) return vectors::pow(x, y);
  return convert(power_by_multiplying(convert(x, Base::f64), known), Base::f32);
}

/// In f64 the quotient of two f32 rounds to the right side of every integer, and its multiple is exact, while it is
/// not too large.
Value remainder_f32(const Value& x, const Value& y) {
  constexpr double largest_quotient = 0x1p27;
  const Value dividend = convert(magnitude(x), Base::f64);
  const Value divisor = convert(magnitude(y), Base::f64);
  const Value ratio = dividend / divisor;
  const Value whole = convert(convert(ratio, Base::i32), Base::f64);
  const Value rest = convert(mul_add(-whole, divisor, dividend), Base::f32);
  const Value easy = (ratio < largest_quotient) & (divisor < infinity);
  return unless_hard(times_sign_of(x, rest), inverted(easy), "fmod", {x, y});
}

/// The divisor is split into a head, rounded up to 26 bits, and a tail. For a small quotient both multiples are then
/// exact, and so is each difference. A quotient that has rounded up to an integer leaves a negative rest.
Value remainder_f64(const Value& x, const Value& y) {
  constexpr double largest_quotient = 0x1p24;
  constexpr double far_from_overflow = 0x1p1000;
  constexpr int64_t tail_bits = (int64_t{1} << 27) - 1;
  const Value dividend = magnitude(x);
  const Value divisor = magnitude(y);
  const Value ratio = dividend / divisor;
  const Value whole = convert(convert(ratio, Base::i32), Base::f64);
  const Value head = bitcast((bitcast(divisor, Base::i64) | tail_bits) + 1, Base::f64);
  const Value rest = mul_add(whole, head - divisor, mul_add(-whole, head, dividend));
  const Value easy =
      (ratio < largest_quotient) & (greater(dividend, divisor) < far_from_overflow) & (1 / far_from_overflow < divisor);
  return unless_hard(times_sign_of(x, select(rest < 0, rest + divisor, rest)), inverted(easy), "fmod", {x, y});
}

/// CPUs divide integers a lane at a time, but the f64 quotient of two that fit 32 bits truncates to the right one.
Value divide_in_vectors(ScalarOp op, ElementType type, const Value& a, const Value& b) {
  constexpr int64_t largest = std::numeric_limits<int32_t>::max();
  const bool is_signed = is_signed_integer(type);
  const auto as_i32 = [&](const Value& x) {
    return x.base() == Base::i32 ? x : is_signed ? convert(x, Base::i32) : convert_unsigned(x, Base::i32);
  };
  const Value dividend = as_i32(a);
  const Value by_zero = equal(as_i32(b), 0);
  const Value divisor = select(by_zero, 1, as_i32(b));
  const Value whole = convert(convert(dividend, Base::f64) / convert(divisor, Base::f64), Base::i32);
  Value small = op == ScalarOp::div ? select(by_zero, 0, whole) : dividend - whole * divisor;
  if (op == ScalarOp::mod)
    small = select(not_equal(small, 0) & not_equal(small < 0, divisor < 0), small + divisor, small);
  const Value quick = convert(small, a.base());
  if (bit_width(type) < 32) return quick;
  const auto is_large = [&](const Value& x) {
    return binary(Op::less_unsigned, largest, is_signed ? magnitude(x) : x);
  };
  Builder& builder = *quick.builder();
  const Variable result(builder, quick.type(), quick);
  builder.when(any(is_large(a) | is_large(b)), [&] { result.set(apply(op, type, {a, b}, type)); });
  return result.get();
}

/// Division by a constant becomes a multiplication, which is quicker still.
Value on_integers(const ir::Expr& call, const Value& a, const Value& b) {
  const bool divides = call.is(ScalarOp::div) || call.is(ScalarOp::rem) || call.is(ScalarOp::mod);
  if (!divides || bit_width(call.type()) < 8 || std::max(a.lanes(), b.lanes()) == 1) return {};
  const ir::Expr& divisor = call.argument(1);
  const bool is_known = divisor.kind() == ir::Expr::Kind::constant ||
                        (divisor.kind() == ir::Expr::Kind::dim && divisor.dim().is_constant());
  if (is_known) return {};
  Builder& builder = *(a.lanes() > 1 ? a : b).builder();
  const Type type = (a.lanes() > 1 ? a : b).type();
  return divide_in_vectors(call.op(), call.type(), builder.as(a, type), builder.as(b, type));
}

Value only_for_f64(ScalarOp op, const Value& x) {
  // clang-format off
  switch (op) {
    case ScalarOp::exp: return vectors::exp(x);
    case ScalarOp::erf: return vectors::erf(x);
    case ScalarOp::tanh: return vectors::tanh(x);
    case ScalarOp::sigmoid: return vectors::sigmoid(x);
    case ScalarOp::gelu: return gelu(x, vectors::erf);
    case ScalarOp::gelu_tanh: return gelu_tanh(x, vectors::tanh);
    default: return {};
  }
  // clang-format on
}

Value in_register_type(const ir::Expr& call, const Value& x, const Value& y) {
  // clang-format off
  switch (call.op()) {
    case ScalarOp::log: return vectors::log(x);
    case ScalarOp::expm1: return vectors::expm1(x);
    case ScalarOp::log1p: return vectors::log1p(x);
    case ScalarOp::softplus: return vectors::softplus(x);
    case ScalarOp::sin: return vectors::sin(x);
    case ScalarOp::cos: return vectors::cos(x);
    case ScalarOp::tan: return vectors::tan(x);
    case ScalarOp::asin: return vectors::asin(x);
    case ScalarOp::acos: return vectors::acos(x);
    case ScalarOp::atan: return vectors::atan(x);
    case ScalarOp::sinh: return vectors::sinh(x);
    case ScalarOp::cosh: return vectors::cosh(x);
    case ScalarOp::asinh: return vectors::asinh(x);
    case ScalarOp::acosh: return vectors::acosh(x);
    case ScalarOp::atanh: return vectors::atanh(x);
    case ScalarOp::pow: return power(x, y, call.argument(1));
    case ScalarOp::rem: return x.base() == Base::f32 ? remainder_f32(x, y) : remainder_f64(x, y);
    default: return x.base() == Base::f64 ? only_for_f64(call.op(), x) : Value();
  }
  // clang-format on
}

}  // namespace

Value vector_function(const ir::Expr& call, const Values& arguments) {
  if (!is_float(call.type())) return on_integers(call, arguments.front(), arguments.back());
  const Value result = in_register_type(call, arguments.front(), arguments.back());
  if (!result || !is_narrow_float(call.type())) return result;
  return apply(ScalarOp::cast, ElementType::f32, {result}, call.type());
}

}  // namespace onnxc::kernel
