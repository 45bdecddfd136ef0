#include "backends/kernel/maths.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numbers>

namespace onnxc::kernel {
namespace {

// Minimax fits for relative error, each within 2e-8 before rounding. Coefficients run from the lowest power up.

/// (exp(r) - 1) / r for |r| <= ln(2) / 2.
constexpr std::array exp_series{1.0, 0.499999981, 0.166665062, 0.0416671364, 0.00836907408, 0.00138888728};
/// erf(x) / x and tanh(x) / x as ratios of polynomials in x * x, up to where each function rounds to 1.
constexpr double erf_limit = 3.9;
constexpr std::array erf_numerator{1.12837915,    0.189667615,    0.0526681897,
                                   0.00373838069, 0.000285063102, 2.06646882e-06};
constexpr std::array erf_denominator{1.0, 0.501421329, 0.113819287, 0.0149143462, 0.0011573848, 3.82700221e-05};
constexpr double tanh_limit = 9;
constexpr std::array tanh_numerator{1.0, 0.133810265, 0.00349558911, 2.06090977e-05, 1.33546809e-08};
constexpr std::array tanh_denominator{1.0, 0.467143421, 0.025876986, 0.00032856364, 7.77656666e-07};

/// Where exp leaves the normal f32 numbers.
constexpr double exp_smallest = -87.3365;
constexpr double exp_largest = 88.72283;
/// Adding this rounds an f32 to an integer, and leaves that integer in the low bits.
constexpr double rounding_shift = 0x1.8p23;
constexpr double exponent_bias = 127;
/// ln(2) in two parts; multiples of the first are exact.
constexpr double ln2_high = 0x1.62e4p-1;
constexpr double ln2_low = std::numbers::ln2 - ln2_high;

bool is_double(const Value& x) { return x.base() == Base::f64; }

/// Right only between exp_smallest and exp_largest.
Value exp_in_range(const Value& x) {
  const Value shifted = mul_add(x, std::numbers::log2e, rounding_shift);
  const Value power = shifted - rounding_shift;
  const Value r = mul_add(power, -ln2_low, mul_add(power, -ln2_high, x));
  const Value mantissa = bitcast(mul_add(polynomial(r, exp_series), r, 1), Base::i32);
  return bitcast(mantissa + (bitcast(shifted, Base::i32) << 23), Base::f32);
}

/// An odd function that saturates at 1.
Value odd_ratio(const Value& x, std::span<const double> numerator, std::span<const double> denominator, double limit) {
  const Value square = x * x;
  const Value top = x * polynomial(square, numerator);
  // Rounding can carry the ratio just past 1.
  const Value ratio = greater(-1, lesser(1, top / polynomial(square, denominator)));
  const Value sign = bitcast(x, Base::i32) & std::numeric_limits<int32_t>::min();
  return select(limit * limit < square, bitcast(sign | std::bit_cast<int32_t>(1.0F), Base::f32), ratio);
}

}  // namespace

Value polynomial(const Value& x, std::span<const double> coefficients) {
  Value sum = coefficients.back();
  for (size_t k = coefficients.size() - 1; k-- > 0;) sum = mul_add(sum, x, coefficients[k]);
  return sum;
}

Value exp(const Value& x) {
  if (is_double(x)) return library_function("exp", {x});
  const Value in_range = x <= exp_largest;
  const Value beyond = x + std::numeric_limits<double>::infinity();
  const Value result = select(in_range, exp_in_range(x), beyond);
  return select(x < exp_smallest, 0, result);
}

Value exp_of_nonpositive(const Value& x) {
  const Value outside = greater(0, x);
  const Value result = exp_in_range(x);
  return select(exp_smallest <= x, result, outside);
}

Value erf(const Value& x) {
  return is_double(x) ? library_function("erf", {x}) : odd_ratio(x, erf_numerator, erf_denominator, erf_limit);
}

Value tanh(const Value& x) {
  return is_double(x) ? library_function("tanh", {x}) : odd_ratio(x, tanh_numerator, tanh_denominator, tanh_limit);
}

Value sigmoid(const Value& x) {
  if (is_double(x)) return 1 / (1 + exp(-x));
  // At the first bound the power of two is infinite, and at the second it no longer counts beside 1.
  const Value bounded = lesser(30, greater(-89, x));
  const Value shifted = mul_add(bounded, -std::numbers::log2e, rounding_shift + exponent_bias);
  const Value power = shifted - (rounding_shift + exponent_bias);
  const Value r = mul_add(power, -ln2_low, mul_add(power, -ln2_high, -bounded));
  const Value scale = bitcast(bitcast(shifted, Base::i32) << 23, Base::f32);
  return 1 / mul_add(mul_add(polynomial(r, exp_series), r, 1), scale, 1);
}

Value softplus(const Value& x) {
  const Value correction = library_function("log1p", {exp(-unary(Op::abs, x))});
  return greater(0, x) + correction;
}

Value gelu(const Value& x, Value (*erf_of)(const Value&)) {
  const Value half = x * 0.5;
  return half * (erf_of(x * (1 / std::numbers::sqrt2)) + 1);
}

Value gelu_tanh(const Value& x, Value (*tanh_of)(const Value&)) {
  constexpr double scale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Value half = x * 0.5;
  return half * (tanh_of(x * mul_add(x * x, 0.044715 * scale, scale)) + 1);
}

Value library_function(std::string_view name, const Values& arguments) {
  Builder& builder = *arguments.front().builder();
  const Type type = std::ranges::max(arguments, {}, &Value::lanes).type();
  const std::string function = std::string(name) + (type.base == Base::f32 ? "f" : "");
  Values results;
  for (int64_t lane = 0; lane < type.lanes; ++lane) {
    Values scalars;
    for (const Value& argument : arguments) scalars.push_back(extract(argument, lane, 1));
    results.push_back(builder.call(Op::call_library, function, {type.base}, scalars));
  }
  return type.lanes == 1 ? results.front() : builder.emit(Op::join, type, results);
}

}  // namespace onnxc::kernel
