// Arithmetic on floats, and conversions. Approximate instructions give the exact result, rounded.

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <limits>

#include "tests/backends/runtime/ptx/decoder.h"

namespace onnxc::ptx {
namespace {

using Word = uint64_t;

float as_float(Word bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }

int fraction_bits(Type type) { return type.kind == Type::Kind::brain_floating ? 7 : 10; }

/// That of the smallest normal number.
int least_exponent(Type type) {
  return type.bits == 64 ? -1022 : type.bits == 32 || type.kind == Type::Kind::brain_floating ? -126 : -14;
}

double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<Word>(exponent + 1023) << 52); }

Word narrow_bits(Type type, double value) {
  if (std::isnan(value)) return 0x7FFF;
  const int fraction = fraction_bits(type);
  const Word infinity = 0x7FFF >> fraction << fraction;
  const Word sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isinf(value)) return sign | infinity;
  const int exponent =
      std::max(static_cast<int>(std::bit_cast<Word>(value) >> 52 & 0x7FF) - 1023, least_exponent(type));
  // The leading one, and a carry from rounding, add to the exponent's field.
  const auto units = static_cast<Word>(std::fabs(std::rint(value * power_of_two(fraction - exponent))));
  const Word magnitude = (static_cast<Word>(exponent - least_exponent(type)) << fraction) + units;
  if (magnitude < infinity) return sign | magnitude;
  const int rounding = std::fegetround();
  return sign |
         (rounding == FE_TONEAREST || rounding == (sign != 0 ? FE_DOWNWARD : FE_UPWARD) ? infinity : infinity - 1);
}

/// What may be done to the operands and the result.
struct Modes {
  bool flushes;
  bool saturates;
  bool rectifies;

  explicit Modes(Decoding& op) : flushes(op.take("ftz")), saturates(op.take("sat")), rectifies(op.take("relu")) {}

  [[nodiscard]] double flushed(Type type, double value) const {
    return flushes && std::fabs(value) < power_of_two(least_exponent(type)) ? std::copysign(0.0, value) : value;
  }
  [[nodiscard]] double read(Type type, Word bits) const { return flushed(type, float_value(type, bits)); }
  [[nodiscard]] Word write(Type type, double value) const {
    if (saturates) value = value > 0 ? std::min(value, 1.0) : 0;
    return float_bits(type, flushed(type, rectifies && value < 0 ? 0 : value));
  }
};

/// Runs the action in the instruction's rounding mode.
Action rounded(std::string_view mode, Action action) {
  if (mode.empty() || mode[1] == 'n' || !action) return action;
  const int direction = mode[1] == 'z' ? FE_TOWARDZERO : mode[1] == 'm' ? FE_DOWNWARD : FE_UPWARD;
  return [direction, action = std::move(action)](Warp& warp, Mask mask) {
    std::fesetround(direction);
    action(warp, mask);
    std::fesetround(FE_TONEAREST);
  };
}

/// `function` takes three floats or three doubles.
template <class Function>
Action arithmetic(Decoding& op, Type type, Function function) {
  const Modes modes(op);
  if (type.bits == 32 && !modes.flushes && !modes.saturates) {
    return op.lanewise([=](Word a, Word b, Word c) -> Word {
      const float result = function(as_float(a), as_float(b), as_float(c));
      return std::isnan(result) ? 0x7FFFFFFF : std::bit_cast<uint32_t>(result);
    });
  }
  return op.lanewise([=](Word a, Word b, Word c) {
    Word result = 0;
    for (int shift = 0; shift < type.count * type.bits; shift += type.bits) {
      const double x = modes.read(type, a >> shift), y = modes.read(type, b >> shift), z = modes.read(type, c >> shift);
      const double value = type.bits == 32
                               ? function(static_cast<float>(x), static_cast<float>(y), static_cast<float>(z))
                               : function(x, y, z);
      result |= modes.write(type, value) << shift;
    }
    return result;
  });
}

Action unary(Decoding& op, Type type, double (*function)(double)) {
  return arithmetic(op, type, [=](auto a, auto, auto) { return static_cast<decltype(a)>(function(a)); });
}

Action extreme(Decoding& op, Type type) {
  return arithmetic(op, type, [least = op.is("min"), keeps_nan = op.take("NaN")](auto a, auto b, auto) {
    if (std::isnan(a) || std::isnan(b)) return std::isnan(a) == keeps_nan ? a : b;
    return (a == b ? std::signbit(a) : a < b) == least ? a : b;
  });
}

Action compare(Decoding& op, Type type) {
  const std::string_view relation =
      op.take_any({"eq", "ne", "lt", "le", "gt", "ge", "equ", "neu", "ltu", "leu", "gtu", "geu", "num", "nan"});
  if (relation.empty() || type.count != 1 || op.operand_count() != 3) return {};
  const auto is_among = [&](std::initializer_list<std::string_view> all) {
    return std::ranges::count(all, relation.substr(0, 2));
  };
  const Word less = is_among({"ne", "lt", "le", "nu"}), equal = is_among({"eq", "le", "ge", "nu"}),
             greater = is_among({"ne", "gt", "ge", "nu"}),
             unordered = relation == "nan" || relation.ends_with('u') ? 1 : 0;
  return op.lanewise([=, modes = Modes(op)](Word a, Word b, Word) {
    const double x = modes.read(type, a), y = modes.read(type, b);
    return x < y ? less : x == y ? equal : x > y ? greater : unordered;
  });
}

/// It saturates. A NaN gives 0, but the lowest bit pattern that is negative if either type has 64 bits.
Word to_integer(Type to, Type from, double value) {
  if (std::isnan(value)) return to.bits == 64 || from.bits == 64 ? to.extend(Word{1} << (to.bits - 1)) : 0;
  const int digits = to.bits - (to.is_signed() ? 1 : 0);
  if (value >= power_of_two(digits)) return ~Word{0} >> (64 - digits);
  if (!to.is_signed()) return static_cast<Word>(std::max(value, 0.0));
  return static_cast<int64_t>(std::max(value, -power_of_two(digits)));
}

Action convert(Decoding& op, Type to, bool to_whole_number) {
  const Type from = op.take_type();
  const Modes modes(op);
  if (!from.is_float()) {
    return op.lanewise([=](Word a, Word, Word) {
      const auto as = [&]<class Float>(Float) -> double {
        return from.is_signed() ? static_cast<Float>(static_cast<int64_t>(from.extend(a)))
                                : static_cast<Float>(from.extend(a));
      };
      return modes.write(to, to.bits == 32 ? as(0.0F) : as(0.0));
    });
  }
  const double most = op.take("satfinite") ? float_value(to, narrow_bits(to, HUGE_VAL) - 1) : HUGE_VAL;
  return op.lanewise([=](Word a, Word b, Word) {
    const auto source = [&](Word bits) {
      const double value = std::clamp(modes.read(from, bits), -most, most);
      return to_whole_number ? std::rint(value) : value;
    };
    if (!to.is_float()) return to_integer(to, from, source(a));
    return to.count == 1 ? modes.write(to, source(a)) : modes.write(to, source(a)) << 16 | modes.write(to, source(b));
  });
}

Action decode_arithmetic(Decoding& op, Type type) {
  if (op.is("add")) return arithmetic(op, type, [](auto a, auto b, auto) { return a + b; });
  if (op.is("sub")) return arithmetic(op, type, [](auto a, auto b, auto) { return a - b; });
  if (op.is("mul")) return arithmetic(op, type, [](auto a, auto b, auto) { return a * b; });
  if (op.is("fma") || op.is("mad"))
    return arithmetic(op, type, [](auto a, auto b, auto c) { return std::fma(a, b, c); });
  if (op.is("min") || op.is("max")) return extreme(op, type);
  if (op.is("copysign")) return arithmetic(op, type, [](auto a, auto b, auto) { return std::copysign(b, a); });
  if (op.is("neg")) return unary(op, type, [](double a) { return -a; });
  if (op.is("abs")) return unary(op, type, [](double a) { return std::fabs(a); });
  op.take_any({"approx", "full"});
  if (op.is("div")) return arithmetic(op, type, [](auto a, auto b, auto) { return a / b; });
  if (op.is("rcp")) return unary(op, type, [](double a) { return 1 / a; });
  if (op.is("sqrt")) return unary(op, type, [](double a) { return std::sqrt(a); });
  if (op.is("rsqrt")) return unary(op, type, [](double a) { return 1 / std::sqrt(a); });
  if (op.is("ex2")) return unary(op, type, [](double a) { return std::exp2(a); });
  if (op.is("lg2")) return unary(op, type, [](double a) { return std::log2(a); });
  if (op.is("sin")) return unary(op, type, [](double a) { return std::sin(a); });
  if (op.is("cos")) return unary(op, type, [](double a) { return std::cos(a); });
  if (op.is("tanh")) return unary(op, type, [](double a) { return std::tanh(a); });
  return {};
}

}  // namespace

double float_value(Type type, uint64_t bits) {
  if (type.bits == 64) return std::bit_cast<double>(bits);
  if (type.bits == 32) return as_float(bits);
  if (type.kind == Type::Kind::brain_floating) return as_float(bits << 16);
  const int exponent = static_cast<int>(bits >> 10 & 31);
  const auto fraction = static_cast<int>(bits & 0x3FF);
  const double special = fraction == 0 ? HUGE_VAL : std::numeric_limits<double>::quiet_NaN();
  const double magnitude =
      exponent == 31 ? special : (fraction + (exponent > 0 ? 1024 : 0)) * power_of_two(std::max(exponent, 1) - 25);
  return std::bit_cast<double>(std::bit_cast<Word>(magnitude) | (bits & 0x8000) << 48);
}

uint64_t float_bits(Type type, double value) {
  if (type.bits == 64) return std::bit_cast<Word>(value);
  if (type.bits == 32) return std::isnan(value) ? 0x7FFFFFFF : std::bit_cast<uint32_t>(static_cast<float>(value));
  return narrow_bits(type, value);
}

Action decode_float(Decoding& op) {
  const Type type = op.take_type();
  if (op.is("setp")) return compare(op, type);
  const std::string_view rounding = op.take_any({"rn", "rz", "rm", "rp", "rni", "rzi", "rmi", "rpi"});
  return rounded(rounding, op.is("cvt") ? convert(op, type, rounding.ends_with('i')) : decode_arithmetic(op, type));
}

}  // namespace onnxc::ptx
