#include <bit>
#include <cmath>
#include <limits>

#include "backends/kernel/elements.h"
#include "compiler/support/error.h"
#include "compiler/support/narrow_float.h"

namespace onnxc::kernel {
namespace {

using Specials = NarrowFloatFormat::Specials;

constexpr int f32_mantissa_bits = 23;
constexpr int f32_bias = 127;
constexpr int32_t f32_magnitude = std::numeric_limits<int32_t>::max();
constexpr int32_t f32_infinity = 0x7F800000;
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

Value decode_narrow(ElementType type, const Value& bits) {
  if (type == ElementType::bf16) return bitcast(bits << 16, Base::f32);
  if (type == ElementType::f8e8m0) {
    const Value power = select(equal(bits, 0), std::ldexp(1, -f32_bias), bitcast(bits << f32_mantissa_bits, Base::f32));
    return select(equal(bits, 0xFF), not_a_number, power);
  }
  const NarrowFloatFormat format = narrow_float_format(type);
  const int sign_place = format.exponent_bits + format.mantissa_bits;
  const Value magnitude = bits & ((1 << sign_place) - 1);
  const Value normal = bitcast(
      (magnitude << (f32_mantissa_bits - format.mantissa_bits)) + ((f32_bias - format.bias) << f32_mantissa_bits),
      Base::f32);
  const Value subnormal = convert(magnitude, Base::f32) * std::ldexp(1, 1 - format.bias - format.mantissa_bits);
  Value value = select(magnitude < (1 << format.mantissa_bits), subnormal, normal);
  value = select(format.largest() < magnitude, not_a_number, value);
  if (format.specials == Specials::ieee) {
    value = select(equal(magnitude, format.largest() + 1), std::numeric_limits<double>::infinity(), value);
  }
  if (format.specials == Specials::nan_negative_zero) value = select(equal(bits, 1 << sign_place), not_a_number, value);
  return select(equal(magnitude, bits), value, -value);
}

/// Drops `dropped` low bits, rounding to nearest even.
Value round_off(const Value& bits, int dropped) {
  const Value odd = (bits >> dropped) & 1;
  return (bits + ((1 << (dropped - 1)) - 1) + odd) >> dropped;
}

/// As encode_narrow_float, into an i32.
Value encode_narrow(ElementType type, const Value& value) {
  const Value bits = bitcast(value, Base::i32);
  const Value absolute = bits & f32_magnitude;
  if (type == ElementType::f8e8m0) {
    const Value exponent = lesser((absolute + (1 << (f32_mantissa_bits - 1))) >> f32_mantissa_bits, 0xFF);
    return select(absolute < 3 << (f32_mantissa_bits - 2), 0, exponent);
  }
  const NarrowFloatFormat format = narrow_float_format(type);
  const int sign_place = format.exponent_bits + format.mantissa_bits;
  const int dropped = f32_mantissa_bits - format.mantissa_bits;
  Value magnitude = round_off(absolute - ((f32_bias - format.bias) << f32_mantissa_bits), dropped);
  if (format.bias != f32_bias) {
    // Adding a number whose last place is the smallest subnormal does the rounding.
    const float aligner = std::ldexp(1.0F, 1 - format.bias + dropped);
    const Value subnormal =
        bitcast(bitcast(absolute, Base::f32) + aligner, Base::i32) - std::bit_cast<int32_t>(aligner);
    magnitude = select(absolute < (f32_bias + 1 - format.bias) << f32_mantissa_bits, subnormal, magnitude);
  }
  const Value sign = (bits >> 31) << sign_place;
  const Value undefined = f32_infinity < absolute;
  const uint32_t nan = encode_narrow_float(type, not_a_number);
  const uint32_t overflow = encode_narrow_float(type, std::numeric_limits<double>::infinity());
  magnitude = select(format.largest() < magnitude, overflow, magnitude);
  magnitude = select(undefined, nan, magnitude);
  const Value signed_bits = magnitude | sign;
  return format.specials == Specials::nan_negative_zero ? select(equal(magnitude, 0), 0, signed_bits) : signed_bits;
}

/// Calls a routine of the target on each lane.
Value converted(const char* routine, const Value& value, Base to) {
  Builder& builder = *value.builder();
  Values lanes;
  for (int64_t lane = 0; lane < value.lanes(); ++lane)
    lanes.push_back(builder.call(Op::call, routine, {to}, {extract(value, lane, 1)}));
  return lanes.size() == 1 ? lanes.front() : builder.emit(Op::join, {to, value.lanes()}, lanes);
}

bool converts_halves(const Value& value) { return value.builder() != nullptr && value.builder()->converts_halves(); }

}  // namespace

Base register_base(ElementType type) {
  if (type == ElementType::boolean) return Base::i1;
  return is_narrow_float(type) ? Base::f32 : storage_base(type);
}

Base storage_base(ElementType type) {
  if (type == ElementType::string) fail("operations on strings are not supported");
  if (type == ElementType::f32) return Base::f32;
  if (type == ElementType::f64) return Base::f64;
  const int bits = bit_width(type);
  return bits <= 8 ? Base::i8 : bits == 16 ? Base::i16 : bits == 32 ? Base::i32 : Base::i64;
}

Value decode(ElementType type, const Value& stored) {
  if (type == ElementType::boolean) return not_equal(stored, 0);
  if (type == ElementType::f16 && converts_halves(stored)) return converted("widen_f16", stored, Base::f32);
  if (type == ElementType::bf16 && converts_halves(stored)) return converted("widen_bf16", stored, Base::f32);
  const int unused = std::max(8 - bit_width(type), 0);
  const Op widen = is_signed_integer(type) ? Op::shift_right : Op::shift_right_unsigned;
  const Value bits = unused == 0 ? stored : binary(widen, stored << unused, unused);
  return is_narrow_float(type) ? decode_narrow(type, convert_unsigned(bits, Base::i32)) : bits;
}

Value encode(ElementType type, const Value& value) {
  if (type == ElementType::f16 && converts_halves(value)) return converted("narrow_f16", value, Base::i16);
  if (type == ElementType::bf16 && converts_halves(value)) return converted("narrow_bf16", value, Base::i16);
  return convert_unsigned(is_narrow_float(type) ? encode_narrow(type, value) : value, storage_base(type));
}

Value element_constant(Builder& builder, Scalar scalar) {
  const Value number = is_float(scalar.type()) ? Value(scalar.as_double()) : Value(scalar.as_int());
  return builder.as(number, {register_base(scalar.type())});
}

}  // namespace onnxc::kernel
