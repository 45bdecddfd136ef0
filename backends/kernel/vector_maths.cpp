#include "backends/kernel/vector_maths.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numbers>

#include "backends/kernel/maths.h"

namespace onnxc::kernel {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
/// Adding this rounds an f64 to an integer, and leaves that integer in the low bits.
constexpr double rounding_shift = 0x1.8p52;

// Taylor series, from the lowest power up.

/// (2 atanh(s) - 2 s) / s^3 in s * s, where |s| < 0.172. An f32 needs the first four.
constexpr std::array atanh_series{2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11, 2.0 / 13};
constexpr std::array exp_series{1.0, 1.0, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320};
/// sin(r) / r and cos(r) in r * r, where |r| <= pi / 4.
constexpr std::array sin_series{1.0, -1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880};
constexpr std::array cos_series{1.0, -1.0 / 2, 1.0 / 24, -1.0 / 720, 1.0 / 40320, -1.0 / 3628800};

/// `quick`, but in the lanes where `hard` holds what the library gives.
Value unless_hard(const Value& quick, const Value& hard, std::string_view name, const Values& arguments) {
  Builder& builder = *quick.builder();
  Values spread;
  for (const Value& argument : arguments) spread.push_back(builder.as(argument, quick.type()));
  const Variable result(builder, quick.type(), quick);
  builder.when(any(hard), [&] { result.set(select(hard, library_function(name, spread), quick)); });
  return result.get();
}

/// A positive finite number is `2^exponent * (1 + fraction)`, where the last factor is within sqrt(2) of 1.
struct Factors {
  Value exponent;
  Value fraction;
};

Factors factors_of(const Value& x) {
  constexpr int32_t root_half_bits = 0x3f3504f3;
  const Value subnormal = x < std::numeric_limits<float>::min();
  const Value bits = bitcast(select(subnormal, x * 0x1p23, x), Base::i32);
  const Value power = binary(Op::shift_right, bits - root_half_bits, 23);
  const Value exponent = convert(power, Base::f32);
  return {select(subnormal, exponent - 23, exponent), bitcast(bits - (power << 23), Base::f32) - 1};
}

/// With s = f / (2 + f), log(1 + f) is 2 atanh(s), and 2 s is f - s f.
Value log_of_one_plus(const Value& f, size_t terms) {
  const Value s = f / (f + 2);
  const Value square = s * s;
  return mul_add(s, mul_add(square, polynomial(square, std::span(atanh_series).first(terms)), -f), f);
}

Value log(const Value& x) {
  const auto [exponent, fraction] = factors_of(x);
  const Value result = mul_add(exponent, std::numbers::ln2, log_of_one_plus(fraction, 4));
  const Value positive = select(x < infinity, result, x);
  const Value unless_zero = select(0 < x, positive, std::numeric_limits<double>::quiet_NaN());
  return select(equal(x, 0), -infinity, unless_zero);
}

/// In f64, as the exponent magnifies the error of the logarithm.
Value pow(const Value& x, const Value& y) {
  constexpr int32_t infinity_bits = 0x7f800000;
  constexpr double beyond_f32 = 110;
  const auto [exponent, fraction] = factors_of(x);
  const Value near_one = log_of_one_plus(convert(fraction, Base::f64), atanh_series.size());
  const Value unless_zero = mul_add(convert(exponent, Base::f64), std::numbers::ln2, near_one);
  const Value logarithm = select(equal(x, 0), -infinity, unless_zero);
  const Value product = logarithm * convert(y, Base::f64);
  const Value bounded = lesser(greater(product, -beyond_f32), beyond_f32);
  const Value shifted = mul_add(bounded, std::numbers::log2e, rounding_shift);
  const Value mantissa = polynomial(mul_add(shifted - rounding_shift, -std::numbers::ln2, bounded), exp_series);
  const Value scale = bitcast(shifted, Base::i64) << 52;
  const Value result = convert(bitcast(bitcast(mantissa, Base::i64) + scale, Base::f64), Base::f32);
  const Value unusual_base = binary(Op::less_equal_unsigned, infinity_bits, bitcast(x, Base::i32));
  return unless_hard(result, unusual_base | is_nan(product), "pow", {x, y});
}

Value sin_or_cos(const Value& x, bool cosine) {
  // pi / 2 in two parts. Multiples of the first are exact up to the largest angle.
  constexpr double largest_angle = 0x1p20;
  constexpr double quarter_high = 0x1.921fb544p0;
  constexpr double quarter_low = 0x1.0b4611a626331p-34;
  const Value wide = convert(x, Base::f64);
  const Value shifted = mul_add(wide, 2 * std::numbers::inv_pi, rounding_shift);
  const Value turns = shifted - rounding_shift;
  const Value r = convert(mul_add(turns, -quarter_low, mul_add(turns, -quarter_high, wide)), Base::f32);
  const Value quadrant = convert(bitcast(shifted, Base::i64), Base::i32) + (cosine ? 1 : 0);
  const Value square = r * r;
  const Value odd = r * polynomial(square, sin_series);
  const Value even = polynomial(square, cos_series);
  const Value size = bitcast(select(equal(quadrant & 1, 0), odd, even), Base::i32);
  const Value result = bitcast(binary(Op::bit_xor, size, (quadrant & 2) << 30), Base::f32);
  return unless_hard(result, largest_angle < unary(Op::abs, x), cosine ? "cos" : "sin", {x});
}

}  // namespace

Value vector_function(ir::ScalarOp op, const Values& arguments) {
  using ir::ScalarOp;
  if (op == ScalarOp::log) return log(arguments.front());
  if (op == ScalarOp::pow) return pow(arguments.front(), arguments.back());
  if (op == ScalarOp::sin || op == ScalarOp::cos) return sin_or_cos(arguments.front(), op == ScalarOp::cos);
  return {};
}

}  // namespace onnxc::kernel
