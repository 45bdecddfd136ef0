#include <limits>

#include "compiler/frontend/ops/number_text.h"
#include "compiler/frontend/ops/powers_of_ten.h"
#include "compiler/frontend/ops/strings.h"

namespace onnxc::frontend::ops {
namespace {

using enum ElementType;

/// So many digits always fit a u64. Later ones change a float by less than a hundredth of its last place.
constexpr double most_digits = 19;

/// Strings as [count, width]. Places in them, and all else that it gives, are [count, 1].
class Texts {
 public:
  /// A zero after each string stops every search.
  explicit Texts(Value rows)
      : bytes_(with_width(rows, rows.dim(1) + 1)),
        places_(iota(rows.function(), bytes_.dim(1))),
        is_digit_(is_between('0', '9')) {}

  [[nodiscard]] Value after_space() const {
    return first_without(either(is_between(' ', ' '), is_between('\t', '\r')), scalar_like(places_, 0));
  }
  [[nodiscard]] Value after_digits(Value start) const { return first_without(is_digit_, start); }
  /// After any zeros and points.
  [[nodiscard]] Value first_significant(Value start, Value end) const {
    return minimum(first_without(either(is_between('0', '0'), is_between('.', '.')), start), end);
  }
  [[nodiscard]] Value after_sign(Value start) const {
    return start + cast(either(has(start, "+"), has(start, "-")), i64);
  }

  /// Letters, which must be in lower case, match in either case.
  [[nodiscard]] Value has(Value start, std::string_view word) const {
    constexpr double case_bit = 'a' - 'A';
    Formula formula(start.function(), start.shape());
    Expr same = truth(true);
    for (int64_t k = 0; k < std::ssize(word); ++k) {
      const Expr byte = read_or_zero(formula, bytes_, {formula.index(0), formula.read_broadcast(start) + Dim(k)});
      same = same && equal(word[k] >= 'a' ? byte || like(byte, case_bit) : byte, like(byte, word[k]));
    }
    return formula.finish(same);
  }

  /// The u64 that the digits from `start` to `end` spell. `point` is a place between them that holds none, or `end`.
  [[nodiscard]] Value number(Value start, Value end, Value point) const {
    Formula formula(start.function(), start.shape());
    return formula.finish(Expr::reduce(ReduceKind::sum, bytes_.dim(1), [&](const Dim& place) {
      const Expr last = formula.read_broadcast(end) - 1;
      const Expr gap = formula.read_broadcast(point);
      const Expr exponent = last - place - cast(less(place, gap) && less_equal(gap, last), i64);
      const Expr digit = cast(formula.read(bytes_, {formula.index(0), place}), u64) - '0';
      const Expr counts =
          less_equal(formula.read_broadcast(start), place) && less_equal(place, last) && !equal(place, gap);
      return select(counts, digit * integer_power_of_ten(formula, start.function(), exponent), like(digit, 0));
    }));
  }

 private:
  [[nodiscard]] Value is_between(char first, char last) const {
    return both(is_above(bytes_, first - 1), is_below(bytes_, last + 1));
  }

  [[nodiscard]] Value first_without(Value mask, Value start) const {
    const Value passed = either(mask, is_below(places_, start));
    return reduce(ReduceKind::min, select(passed, size_as(places_, places_.dim(0)), places_), {1});
  }

  Value bytes_;
  Value places_;
  Value is_digit_;
};

Value checked(Value condition, Value x, std::string message) {
  Formula formula(x.function(), x.shape());
  return formula.finish(
      Expr::checked(formula.read_broadcast(condition), formula.read_broadcast(x), std::move(message)));
}

/// `start` is after the sign.
Value parse_integers(const Texts& texts, Value start, Value negative, ElementType type) {
  const Value end = texts.after_digits(start);
  const Value first = texts.first_significant(start, end);
  const Value tens = texts.number(first, end - 1, end);
  const Value ones = texts.number(end - 1, end, end);
  const Value limit = scalar(start.function(), Scalar::highest(type).cast(u64));
  const Value room = (type == i64 ? limit + cast(negative, u64) : limit) - ones;
  const Value fits = both(is_below(end - first, most_digits + 2), is_at_most(tens, room / 10));
  const Value size = tens * 10 + ones;
  return checked(both(is_below(start, end), fits), cast(select(negative, 0 - size, size), type),
                 "a string does not start with an integer of at most 64 bits");
}

/// The exponent at `start`, or 0 if there is none.
Value parse_exponents(const Texts& texts, Value start) {
  // More digits would only overflow or vanish as well.
  constexpr double longest = 12;
  const Value digits = texts.after_sign(start + 1);
  const Value end = texts.after_digits(digits);
  const Value first = texts.first_significant(digits, end);
  const Value size = cast(texts.number(first, minimum(end, first + longest), end), i64);
  return select(texts.has(start, "e"), select(texts.has(start + 1, "-"), -size, size), 0);
}

/// `digits * 10^exponent`.
Value nearest_float(Value digits, Value exponent) {
  // The bits of a u64 that an f64 may lack.
  constexpr double low_bits = (1 << 11) - 1;
  Formula formula(digits.function(), digits.shape());
  const PowerOfTen power(formula, digits.function(), formula.read_broadcast(exponent));
  const Expr whole = formula.read_broadcast(digits);
  const Expr rest = select(less(whole, like(whole, 0x1p53)), like(whole, 0), whole && like(whole, low_bits));
  const LongFloat main = power.times_significand(cast(whole - rest, f64));
  const LongFloat small = power.times_significand(cast(rest, f64));
  return formula.finish(power.times_power_of_two(main.high + (main.low + (small.high + small.low))));
}

Value parse_floats(const Texts& texts, Value start, Value negative) {
  const Value point = texts.after_digits(start);
  const Value has_point = texts.has(point, ".");
  const Value end = select(has_point, texts.after_digits(point + 1), point);
  const Value first = texts.first_significant(start, end);
  const Value cut = minimum(
      end, first + most_digits + cast(both(is_below(first, point), is_at_most(point, first + most_digits)), i64));
  const Value last_worth = point - cut + cast(is_below(point, cut), i64);
  const Value size = nearest_float(texts.number(first, cut, point), last_worth + parse_exponents(texts, end));
  const Value is_infinite = texts.has(start, "inf");
  const Value is_named = either(is_infinite, texts.has(start, "nan"));
  const Value named = select(is_infinite, scalar_like(size, std::numeric_limits<double>::infinity()),
                             std::numeric_limits<double>::quiet_NaN());
  const Value x = select(is_named, named, size);
  const Value has_digits = is_below(start + cast(has_point, i64), end);
  const Value is_decimal = both(has_digits, unary(ScalarOp::bit_not, texts.has(start, "0x")));
  return checked(either(is_named, is_decimal), select(negative, -x, x),
                 "a string does not start with a decimal number");
}

}  // namespace

Value parse_numbers(Value bytes, ElementType type) {
  const Texts texts(regroup(bytes, {product(string_shape(bytes)), bytes.dim(-1)}));
  const Value sign = texts.after_space();
  const Value start = texts.after_sign(sign);
  const Value negative = texts.has(sign, "-");
  return regroup(type == f64 ? parse_floats(texts, start, negative) : parse_integers(texts, start, negative, type),
                 string_shape(bytes));
}

}  // namespace onnxc::frontend::ops
