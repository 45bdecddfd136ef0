#include <cmath>
#include <limits>
#include <numbers>

#include "compiler/frontend/ops/number_text.h"
#include "compiler/frontend/ops/powers_of_ten.h"
#include "compiler/frontend/ops/strings.h"

namespace onnxc::frontend::ops {
namespace {

using enum ElementType;

constexpr int64_t precision = 8;
constexpr double least_digits = 1e7;
/// Below this power of ten, and from the precision on, a float is written with an exponent.
constexpr double least_plain_exponent = -4;
/// "-1.2345678e-308".
constexpr int64_t longest_float = 15;

Expr count_of(const Expr& condition) { return cast(condition, i64); }
Expr character(char letter) { return Expr::constant(u8, letter); }

/// The character of the digit of a u64 that is worth 10^exponent.
Expr digit_of(Formula& formula, ir::Function& function, const Expr& number, const Expr& exponent) {
  const Expr shifted = number / integer_power_of_ten(formula, function, exponent);
  return cast(Expr::apply(ScalarOp::rem, {shifted, like(shifted, 10)}), u8) + character('0');
}

/// `x` is a vector.
Value format_integers(Value x) {
  ir::Function& function = x.function();
  const bool is_signed = is_signed_integer(x.element());
  const Value wide = cast(x, is_signed ? i64 : u64);
  const Value negative = is_below(wide, 0);
  const Value magnitude = cast(select(negative, 0 - wide, wide), u64);
  const auto most_digits = static_cast<int64_t>(std::ceil(bit_width(x.element()) * std::log10(2.0)));
  Formula counting(function, x.shape());
  const Value lengths = counting.finish(Expr::reduce(ReduceKind::max, most_digits, [&](const Dim& k) {
    const Expr reaches =
        less_equal(integer_power_of_ten(counting, function, k), counting.read(magnitude, counting.index()));
    return select(reaches, k + 1, Dim(1));
  }));
  Formula formula(function, {x.dim(0), most_digits + (is_signed ? 1 : 0)});
  const auto own = [&](Value vector) { return formula.read(vector, {formula.index(0)}); };
  const Expr place = formula.index(1) - count_of(own(negative));
  const Expr digit = digit_of(formula, function, own(magnitude), own(lengths) - place - 1);
  return formula.finish(
      select(less(place, Dim(0)), character('-'), select(less(place, own(lengths)), digit, character(0))));
}

/// `digits * 10^(exponent - 7)`, with eight digits unless it is zero. All are i64.
struct Decimal {
  Value digits;
  Value exponent;
  /// How many digits there are without the zeros at the end; at least 1.
  Value length;
};

/// `size` is finite and not negative.
Decimal rounded_decimal(Value size) {
  // The product is good to 2^-50, and what is no tie is hardly ever this close to one.
  constexpr double tie_margin = 0x1p-46;
  ir::Function& function = size.function();
  // This can be off by one only next to a power of ten, to which the digits then round either way.
  const Value logarithm = unary(ScalarOp::log, select(is_above(size, 0), size, 1)) * std::numbers::log10e;
  const Value exponent = cast(unary(ScalarOp::floor, logarithm), i64);
  Formula formula(function, size.shape());
  const PowerOfTen power(formula, function, Dim(precision - 1) - formula.read(exponent, formula.index()));
  const LongFloat scaled = power.times_significand(power.times_power_of_two(formula.read(size, formula.index())));
  const Expr whole = apply(ScalarOp::floor, scaled.high + scaled.low);
  const Expr beyond_half = scaled.high - whole - 0.5 + scaled.low;
  const Expr digits = cast(whole, i64);
  const Expr up = select(less(apply(ScalarOp::abs, beyond_half), like(whole, tie_margin)), digits && Expr(Dim(1)),
                         count_of(less(like(whole, 0), beyond_half)));
  const Value rounded = formula.finish(digits + up);
  const Value carries = is_above(rounded, 10 * least_digits - 1);
  const Value kept = select(carries, scalar_like(rounded, least_digits), rounded);
  Formula counting(function, size.shape());
  const Value length = counting.finish(Expr::reduce(ReduceKind::max, precision, [&](const Dim& k) {
    const Expr digit =
        digit_of(counting, function, cast(counting.read(kept, counting.index()), u64), precision - 1 - k);
    return select(equal(digit, character('0')), Dim(1), k + 1);
  }));
  return {kept, exponent + cast(carries, i64), length};
}

/// The character at a place of "e+08" or "e-308", and zeros after it.
Expr exponent_text(Formula& formula, ir::Function& function, const Expr& exponent, const Expr& place) {
  const Expr size = apply(ScalarOp::abs, exponent);
  const Expr last = count_of(less(Dim(99), size)) + 3;
  const Expr digit =
      select(less(last, place), character(0), digit_of(formula, function, cast(size, u64), last - place));
  const Expr sign = select(less(exponent, Dim(0)), character('-'), character('+'));
  return select(equal(place, Dim(0)), character('e'), select(equal(place, Dim(1)), sign, digit));
}

/// `x` is a vector of f64.
Value format_floats(Value x) {
  ir::Function& function = x.function();
  const Value size = unary(ScalarOp::abs, x);
  const Value finite = is_below(size, std::numeric_limits<double>::infinity());
  const Decimal decimal = rounded_decimal(select(finite, size, 0));
  const Value plain = both(is_above(decimal.exponent, least_plain_exponent - 1), is_below(decimal.exponent, precision));
  const Value shift = select(plain, decimal.exponent, 0);

  Formula formula(function, {x.dim(0), longest_float});
  const auto own = [&](Value vector) { return formula.read(vector, {formula.index(0)}); };
  const Expr place = formula.index(1) - count_of(less(own(bitcast(x, i64)), Dim(0)));
  const Expr zeros_before = maximum(0 - own(shift), Dim(0));
  const Expr point = maximum(own(shift), Dim(0)) + 1;
  const Expr shown = zeros_before + own(decimal.length);
  const Expr end = select(less(point, shown), shown + 1, point);
  // The zeros before the digits are the places above their eight.
  const Expr digit = digit_of(formula, function, cast(own(decimal.digits), u64),
                              zeros_before + count_of(less(point, place)) + (precision - 1) - place);
  const Expr after =
      select(own(plain), character(0), exponent_text(formula, function, own(decimal.exponent), place - end));
  const Expr unsigned_text = select(less(place, end), select(equal(place, point), character('.'), digit), after);
  const Value numbers = formula.finish(select(less(place, Dim(0)), character('-'), unsigned_text));

  const Value names = with_width(string_list(function, {"NaN", "INF", "-INF"}), longest_float);
  const Value name = cast(is_above(x, 0), i64) + cast(is_below(x, 0), i64) * 2;
  return select(unsqueeze(finite, 1), numbers, gather(names, name, 0));
}

}  // namespace

Value format_numbers(Value x) {
  const Value bytes = is_float(x.element()) ? format_floats(cast(flattened(x), f64)) : format_integers(flattened(x));
  return regroup(bytes, joined(x.shape(), {bytes.dim(1)}));
}

}  // namespace onnxc::frontend::ops
