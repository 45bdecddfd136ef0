#include "backends/kernel/vector_trigonometry.h"

#include <array>
#include <numbers>
#include <span>

#include "backends/kernel/float_bits.h"

namespace onnxc::kernel::vectors {
namespace {

/// (sin(r) - r) / r^3 and (cos(r) - 1) / r^2 in r^2, where |r| <= pi / 4. Taylor's series serve for f32.
constexpr std::array sin_f32{-1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880};
constexpr std::array sin_f64{-0.16666666666666666,   0.008333333333330946,    -0.000198412698367542,
                             2.7557316100283695e-06, -2.5051131372218632e-08, 1.5918095236696272e-10};
constexpr Series sin_series{sin_f32, sin_f64};
constexpr std::array cos_f32{-1.0 / 2, 1.0 / 24, -1.0 / 720, 1.0 / 40320, -1.0 / 3628800};
constexpr std::array cos_f64{-0.5,
                             0.04166666666666664,
                             -0.0013888888888880764,
                             2.4801587293685802e-05,
                             -2.755731556368349e-07,
                             2.0875886316733245e-09,
                             -1.1367973821512816e-11};
constexpr Series cos_series{cos_f32, cos_f64};

/// (atan(x) - x) / x^3 in x^2, where |x| <= 1.
constexpr std::array atan_f32{-0.333333317, 0.199997393,  -0.142785687, 0.110337641,   -0.0865688043,
                              0.0625016944, -0.035871539, 0.0135077714, -0.00238699732};
constexpr std::array atan_f64{
    -0.3333333333333333,    0.1999999999999753,    -0.14285714285384132,    0.11111111093490827,
    -0.09090908590891934,   0.07692298971033217,   -0.06666564699289104,    0.05881506877793656,
    -0.052579733342841106,  0.04737749579527779,   -0.04260356632601652,    0.03749486812535247,
    -0.031277189066996385,  0.023696731580048622,  -0.015535152475414177,   0.008368931178450162,
    -0.0034958859739163094, 0.0010496035084968515, -0.00019996189377901382, 1.806195461861215e-05};
constexpr Series atan_series{atan_f32, atan_f64};

/// (asin(x) - x) / x^3 in x^2, where |x| <= 1 / 2.
constexpr std::array asin_f32{0.166666724, 0.0749885507, 0.0450013801, 0.0265545422, 0.0380850236};
constexpr std::array asin_f64{0.16666666666666669, 0.07499999999998433,  0.04464285714635543,  0.030381944138531247,
                              0.02237217294214989, 0.017352392720869973, 0.013971212973552933, 0.011479177415184906,
                              0.01032281435018578, 0.005457506718640358, 0.01740087944269402,  -0.014851887071247204,
                              0.028757851367421566};
constexpr Series asin_series{asin_f32, asin_f64};

constexpr double right_angle = std::numbers::pi / 2;
/// The same in parts, for Cody and Waite's reduction. All but the last have 33 bits, so their multiples are exact up to
/// the largest angle.
constexpr std::array right_angle_f32{0x1.921fb544p0, 0x1.0b4611a626331p-34};
constexpr std::array right_angle_f64{0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69, 0x1.b839a252049c1p-104};
constexpr double largest_angle = 0x1p20;

/// The size of an angle, as a number of right angles and the sine and the cosine of what is left.
struct Reduced {
  Value quadrant;
  Value sine;
  Value cosine;
  Value too_large;
};

Reduced reduce_angle(const Value& x) {
  const Value size = magnitude(x);
  Value rest = convert(size, Base::f64);
  const double shift = format_of(rest).rounding_shift;
  const Value shifted = mul_add(rest, 1 / right_angle, shift);
  const Value turns = shifted - shift;
  for (const double part : by_type<std::span<const double>>(x, right_angle_f32, right_angle_f64))
    rest = mul_add(turns, -part, rest);
  const Value r = convert(rest, x.base());
  const Value square = r * r;
  return {convert(bitcast(shifted, Base::i64), format_of(x).integer), sin_series.odd(r),
          mul_add(cos_series(square), square, 1), largest_angle < size};
}

/// `y`, negated where bit `place` of `bits` is set.
Value negated_by(const Value& bits, int64_t place, const Value& y) {
  return times_sign_of(bitcast(bits << (8 * bytes_of(y.base()) - 1 - place), y.base()), y);
}

Value sine_in(const Value& quadrant, const Reduced& angle) {
  return negated_by(quadrant, 1, select(equal(quadrant & 1, 0), angle.sine, angle.cosine));
}

/// `asin(a)` where `a <= 1 / 2`, and beyond that half of `acos(a)`, which is `asin(sqrt((1 - a) / 2))`.
Value small_arc(const Value& a, const Value& beyond) {
  return asin_series.odd(select(beyond, unary(Op::sqrt, mul_add(a, -0.5, 0.5)), a));
}

}  // namespace

Value sin(const Value& x) {
  const Reduced angle = reduce_angle(x);
  return unless_hard(times_sign_of(x, sine_in(angle.quadrant, angle)), angle.too_large, "sin", {x});
}

Value cos(const Value& x) {
  const Reduced angle = reduce_angle(x);
  return unless_hard(sine_in(angle.quadrant + 1, angle), angle.too_large, "cos", {x});
}

Value tan(const Value& x) {
  const Reduced angle = reduce_angle(x);
  const Value even = equal(angle.quadrant & 1, 0);
  const Value top = select(even, angle.sine, angle.cosine);
  const Value ratio = top / select(even, angle.cosine, angle.sine);
  return unless_hard(times_sign_of(x, negated_by(angle.quadrant, 0, ratio)), angle.too_large, "tan", {x});
}

Value asin(const Value& x) {
  const Value a = magnitude(x);
  const Value beyond = 0.5 < a;
  const Value arc = small_arc(a, beyond);
  return times_sign_of(x, select(beyond, mul_add(arc, -2, right_angle), arc));
}

Value acos(const Value& x) {
  const Value a = magnitude(x);
  const Value beyond = 0.5 < a;
  const Value arc = times_sign_of(x, small_arc(a, beyond));
  const Value twice = arc + arc;
  const Value near_ends = select(x < 0, twice + std::numbers::pi, twice);
  return select(beyond, near_ends, right_angle - arc);
}

Value atan(const Value& x) {
  const Value a = magnitude(x);
  const Value steep = 1 < a;
  const Value arc = atan_series.odd(select(steep, 1 / a, a));
  return times_sign_of(x, select(steep, right_angle - arc, arc));
}

}  // namespace onnxc::kernel::vectors
