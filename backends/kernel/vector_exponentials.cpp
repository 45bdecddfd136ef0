#include "backends/kernel/vector_exponentials.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "backends/kernel/float_bits.h"
#include "backends/kernel/maths.h"

// An exponential takes a multiple of ln(2) out of its argument, and a logarithm takes out a power of two. What is left
// is near 0, where a short series serves. Bounds are applied with the argument last, so that a NaN passes through.

namespace onnxc::kernel::vectors {
namespace {

/// (exp(r) - 1 - r) / r^2, where |r| <= ln(2) / 2.
constexpr std::array exp_f32{0.5, 0.166665766, 0.0416665541, 0.00836324667, 0.00139262681};
constexpr std::array exp_f64{0.5,
                             0.1666666666666667,
                             0.04166666666666667,
                             0.00833333333332607,
                             0.0013888888888883703,
                             0.00019841269875048905,
                             2.480158732571076e-05,
                             2.755725511097889e-06,
                             2.755727343657049e-07,
                             2.510533724466521e-08,
                             2.091477283224809e-09};
constexpr Series exp_series{exp_f32, exp_f64};

/// (2 atanh(s) - 2 s) / s^3 in s^2, where |s| < 0.172.
constexpr std::array atanh_f32{0.66666685, 0.399887784, 0.295800462};
constexpr std::array atanh_f64{0.666666666666667,   0.3999999999989945,  0.28571428626001427, 0.22222211130560726,
                               0.18182889433757515, 0.15331711346672997, 0.14616576421644387};
constexpr Series atanh_series{atanh_f32, atanh_f64};

/// (sinh(x) - x) / x^3 in x^2, where |x| <= 1.
constexpr std::array sinh_f32{0.166666666, 0.00833333968, 0.00019838102, 2.80628026e-06};
constexpr std::array sinh_f64{0.16666666666666666,    0.008333333333333299,   0.00019841269841324198,
                              2.7557319191381816e-06, 2.5052117695907823e-08, 1.6057679623801638e-10,
                              7.746178593018827e-13};
constexpr Series sinh_series{sinh_f32, sinh_f64};

/// (log(1 + t) - t) / t^2, where 0 <= t <= 1.
constexpr std::array log1p_f32{-0.49999997, 0.333328419,   -0.249865262, 0.198541062,  -0.158475657,
                               0.115618454, -0.0667577251, 0.0252240543, -0.0044662116};

/// erf(x) / x - 1 in x^2, where |x| <= 1.
constexpr std::array erf_f64{0.12837916709551256,     -0.37612638903183543,   0.11283791670945006,
                             -0.02686617064323777,    0.0052239776071164225,  -0.0008548325975389692,
                             0.00012055294904839707,  -1.492473690741966e-05, 1.6447424703317362e-06,
                             -1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10};
/// erfc(x) exp(x^2) in (x - 2.5) / (x + 2.5), from 1 up to 6, where erf rounds to 1.
constexpr std::array erfc_f64{0.2108063640611436,      -0.37173673394897294,    0.2517131932174488,
                              -0.12503305237891782,    0.03992253907546523,     -0.003993701160123029,
                              -0.0026423659518134547,  0.0008759152875774328,   0.0002283799633257643,
                              -0.00012887483134837842, -3.4175718896856294e-05, 1.8596747731144528e-05,
                              7.499735050763299e-06,   -2.2328516517555215e-06, -1.587633893127344e-06};

/// ln(2) in two parts; the first times an exponent is exact.
constexpr double ln2_high = 0x1.62e4p-1;
constexpr double ln2_low = 0x1.7f7d1cf79abcap-20;

/// Below exp(-40) nothing counts beside 1, and above 2^60 a 1 does not count.
constexpr double negligible_exponent = 40;
constexpr double huge_power = 60;

/// The number `2^exponent * (1 + fraction)`, where the last factor is within sqrt(2) of 1.
struct Factors {
  Value exponent;
  Value fraction;
};

/// Of `exp(x + tail)`, where the tail is optional and tiny.
Factors exp_factors(const Value& x, const Value& tail = {}) {
  const Value exponent = nearest_integer(x, std::numbers::log2e);
  const Value rest = mul_add(exponent, -ln2_high, x);
  const Value r = tail ? rest + mul_add(exponent, -ln2_low, tail) : mul_add(exponent, -ln2_low, rest);
  const Value square = r * r;
  return {exponent, mul_add(square, exp_series(r), r)};
}

/// For an exponent of a normal number.
Value normal_product(const Factors& x) { return (x.fraction + 1) * power_of_two(x.exponent); }

/// In two steps, so that it overflows and underflows as it should.
Value any_product(const Factors& x) {
  const Value half = nearest_integer(x.exponent, 0.5);
  const Value part = normal_product({half, x.fraction});
  return part * power_of_two(x.exponent - half);
}

/// Of a positive normal number.
Factors normal_factors(const Value& x) {
  const FloatFormat format = format_of(x);
  const double root_half = std::numbers::sqrt2 / 2;
  const auto root_half_bits =
      by_type<int64_t>(x, std::bit_cast<int32_t>(static_cast<float>(root_half)), std::bit_cast<int64_t>(root_half));
  const int64_t unit = int64_t{1} << format.mantissa_bits;
  // This carries into the exponent where the mantissa is above sqrt(2).
  const Value bits = bitcast(x, format.integer) + (format.bias * unit - root_half_bits);
  const Value biased = (bits >> format.mantissa_bits) | (format.bias + format.mantissa_bits) * unit;
  const Value exponent = bitcast(biased, x.base()) - static_cast<double>(unit + format.bias);
  return {exponent, bitcast((bits & (unit - 1)) + root_half_bits, x.base()) - 1};
}

/// Of a positive finite number.
Factors factors_of(const Value& x) {
  const Value subnormal = x < by_type<double>(x, std::numeric_limits<float>::min(), std::numeric_limits<double>::min());
  const auto [exponent, fraction] = normal_factors(select(subnormal, x * std::exp2(huge_power), x));
  return {select(subnormal, exponent - huge_power, exponent), fraction};
}

/// With s = f / (2 + f), log(1 + f) is 2 atanh(s), and 2 s is f - s f.
Value log_of(const Factors& x) {
  const Value& f = x.fraction;
  const Value s = f / (f + 2);
  const Value square = s * s;
  const Value series = atanh_series(square);
  return mul_add(x.exponent, std::numbers::ln2, mul_add(s, mul_add(square, series, -f), f));
}

/// `logarithm` where `x` is positive and finite.
Value with_special_logs(const Value& x, const Value& logarithm) {
  const Value positive = select(x < infinity, logarithm, x);
  const Value unless_zero = select(0 < x, positive, quiet_nan);
  return select(equal(x, 0), -infinity, unless_zero);
}

/// `exp(x) / 2` for `x >= 0`, which overflows later than exp does.
Value half_exp(const Value& x) {
  const auto [exponent, fraction] = exp_factors(lesser(by_type(x, 90.0, 711.0), x));
  return any_product({exponent - 1, fraction});
}

/// `log(2 x)` where `x` is huge, and else `log(1 + ordinary)`.
Value inverse_hyperbolic(const Value& x, const Value& ordinary) {
  const Value huge = std::exp2(huge_power) < x;
  const Value logarithm = log1p(select(huge, x, ordinary));
  return select(huge, logarithm + std::numbers::ln2, logarithm);
}

/// A power of a base that is not negative, which is wrong where `hard` holds.
struct Power {
  Value quick;
  Value hard;
};

/// In f64, as the exponent magnifies the error of the logarithm.
Power pow_f32(const Value& x, const Value& y) {
  constexpr double beyond_f32 = 110;
  const auto [exponent, fraction] = factors_of(x);
  const Value unless_zero = log_of({convert(exponent, Base::f64), convert(fraction, Base::f64)});
  const Value logarithm = select(equal(x, 0), -infinity, unless_zero);
  const Value product = logarithm * convert(y, Base::f64);
  const Value bounded = lesser(greater(product, -beyond_f32), beyond_f32);
  const Value power = nearest_integer(bounded, std::numbers::log2e);
  // Taylor's series, as far as an f32 needs it.
  constexpr std::array series{1.0, 1.0, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320};
  const Value mantissa = polynomial(mul_add(power, -std::numbers::ln2, bounded), series);
  return {convert(mantissa * power_of_two(power), Base::f32), is_nan(product)};
}

/// The first 26 bits of an f64. The product of two such numbers is exact.
Value head_of(const Value& x) { return bitcast(bitcast(x, Base::i64) & -(int64_t{1} << 27), Base::f64); }

/// The logarithm and its product with `y` are each kept as a head and a tail, which gains about six bits.
Power pow_f64(const Value& x, const Value& y) {
  constexpr double largest_product = 64;
  const auto [exponent, f] = factors_of(x);
  const Value divisor = f + 2;
  const Value inverse = 1 / divisor;
  const Value s_head = head_of(f * inverse);
  const Value divisor_head = head_of(divisor);
  const Value divisor_tail = f - (divisor_head - 2);
  const Value s_tail = mul_add(-s_head, divisor_tail, mul_add(-s_head, divisor_head, f)) * inverse;
  const Value s = s_head + s_tail;
  const Value square = s * s;
  const Value small_terms = mul_add(s * square, atanh_series(square), mul_add(exponent, ln2_low, s_tail * 2));
  const Value whole = exponent * ln2_high;
  const Value log_head = head_of(mul_add(s_head, 2, whole) + small_terms);
  const Value log_tail = mul_add(s_head, 2, whole - log_head) + small_terms;
  const Value y_head = head_of(y);
  const Value product = log_head * y_head;
  const Value quick = normal_product(exp_factors(product, mul_add(log_head, y - y_head, log_tail * y)));
  const Value zero = equal(x, 0);
  const Value easy = (zero & (0 < y)) | (inverted(zero) & (magnitude(product) <= largest_product));
  return {select(zero, 0, quick), inverted(easy)};
}

/// For a number that is not negative.
Value is_whole(const Value& x) {
  const auto no_fraction = static_cast<double>(int64_t{1} << format_of(x).mantissa_bits);
  const Value rounded = (x + no_fraction) - no_fraction;
  return (no_fraction <= x) | equal(rounded, x);
}

}  // namespace

Value exp(const Value& x) {
  constexpr double overflows = 710;
  constexpr double vanishes = -746;
  return any_product(exp_factors(lesser(overflows, greater(vanishes, x))));
}

Value expm1(const Value& x) {
  const auto [exponent, fraction] = exp_factors(lesser(by_type(x, 89.0, 710.0), greater(-negligible_exponent, x)));
  // The whole power could overflow where the result does not.
  const Value half = power_of_two(exponent - 1);
  const Value result = mul_add(half, fraction, half - 0.5) * 2;
  return select(magnitude(x) < std::exp2(-huge_power), x, result);
}

Value tanh(const Value& x) {
  const Value t = expm1(lesser(negligible_exponent, magnitude(x) * 2));
  return times_sign_of(x, t / (t + 2));
}

Value sigmoid(const Value& x) { return 1 / (vectors::exp(-x) + 1); }

Value erf(const Value& x) {
  const Value a = lesser(6, magnitude(x));
  const Value square = a * a;
  const Value near = mul_add(a, polynomial(square, erf_f64), a);
  const Value scaled = polynomial((a - 2.5) / (a + 2.5), erfc_f64);
  const Value far = mul_add(-scaled, normal_product(exp_factors(-square)), 1);
  return times_sign_of(x, select(a < 1, near, far));
}

Value log(const Value& x) { return with_special_logs(x, log_of(factors_of(x))); }

Value log1p(const Value& x) {
  const Value sum = x + 1;
  const auto [exponent, fraction] = normal_factors(sum);
  // What the sum has rounded away goes back into the fraction.
  const Value lost = x - (sum - 1);
  const Value restored = mul_add(lost, power_of_two(-lesser(exponent, huge_power)), fraction);
  const Value result = with_special_logs(sum, log_of({exponent, restored}));
  return select(equal(sum, 1), x, result);
}

Value softplus(const Value& x) {
  const Value positive = greater(0, x);
  if (x.base() == Base::f64) return positive + log1p(vectors::exp(-magnitude(x)));
  const Value t = exp_of_nonpositive(-magnitude(x));
  const Value series = polynomial(t, log1p_f32);
  return positive + mul_add(series * t, t, t);
}

Value sinh(const Value& x) {
  const Value a = magnitude(x);
  const Value half = half_exp(a);
  const Value near = sinh_series.odd(a);
  const Value far = half - 0.25 / half;
  return times_sign_of(x, select(a < 1, near, far));
}

Value cosh(const Value& x) {
  const Value half = half_exp(magnitude(x));
  return half + 0.25 / half;
}

Value asinh(const Value& x) {
  const Value a = magnitude(x);
  const Value square = a * a;
  return times_sign_of(x, inverse_hyperbolic(a, a + square / (unary(Op::sqrt, square + 1) + 1)));
}

Value acosh(const Value& x) {
  const Value t = x - 1;
  const Value result = inverse_hyperbolic(x, t + unary(Op::sqrt, mul_add(t, t, t + t)));
  return select(x < 1, quiet_nan, result);
}

Value atanh(const Value& x) {
  const Value a = magnitude(x);
  const Value twice = a + a;
  return times_sign_of(x, log1p(twice / (1 - a)) * 0.5);
}

Value pow(const Value& x, const Value& y) {
  const Value base = magnitude(x);
  const auto [quick, hard] = x.base() == Base::f32 ? pow_f32(base, y) : pow_f64(base, y);
  const Value whole = is_whole(magnitude(y));
  const Value odd = whole & inverted(is_whole(magnitude(y) * 0.5));
  const Value with_sign = select(odd, times_sign_of(x, quick), quick);
  const Value result = select((x < 0) & inverted(whole), quiet_nan, with_sign);
  return unless_hard(result, hard | inverted(base < infinity), "pow", {x, y});
}

}  // namespace onnxc::kernel::vectors
