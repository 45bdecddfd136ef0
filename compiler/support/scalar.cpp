#include "compiler/support/scalar.h"

#include <bit>
#include <cmath>
#include <limits>

#include "compiler/support/narrow_float.h"

namespace onnxc {
namespace {

constexpr double two_to_the_63 = 0x1p63;

int64_t saturate_to_int(double value) {
  if (std::isnan(value)) return 0;
  if (value >= two_to_the_63) return std::numeric_limits<int64_t>::max();
  if (value <= -two_to_the_63) return std::numeric_limits<int64_t>::min();
  return static_cast<int64_t>(value);
}

}  // namespace

Scalar Scalar::from_bits(ElementType type, uint64_t bits) {
  const int width = bit_width(type);
  return {type, width >= 64 ? bits : bits & ((uint64_t{1} << width) - 1)};
}

Scalar Scalar::from_double(ElementType type, double value) {
  if (type == ElementType::f32) return {type, std::bit_cast<uint32_t>(static_cast<float>(value))};
  if (type == ElementType::f64) return {type, std::bit_cast<uint64_t>(value)};
  if (type == ElementType::boolean) return {type, value == 0 ? 0U : 1U};
  if (is_float(type)) return {type, encode_narrow_float(type, value)};
  if (type == ElementType::u64 && value >= two_to_the_63) {
    return {type, value >= 2 * two_to_the_63 ? std::numeric_limits<uint64_t>::max() : static_cast<uint64_t>(value)};
  }
  return from_int(type, saturate_to_int(value));
}

Scalar Scalar::from_int(ElementType type, int64_t value) {
  if (is_integer(type)) return from_bits(type, static_cast<uint64_t>(value));
  // Going through a double would round twice.
  if (type == ElementType::f32) return {type, std::bit_cast<uint32_t>(static_cast<float>(value))};
  return from_double(type, static_cast<double>(value));
}

Scalar Scalar::highest(ElementType type) {
  if (type == ElementType::boolean) return {type, 1};
  if (is_integer(type)) return {type, from_bits(type, ~uint64_t{0}).bits_ >> (is_signed_integer(type) ? 1 : 0)};
  const Scalar infinity = from_double(type, std::numeric_limits<double>::infinity());
  if (!std::isnan(infinity.as_double())) return infinity;
  return {type, type == ElementType::f8e8m0 ? infinity.bits_ - 1 : narrow_float_format(type).largest()};
}

Scalar Scalar::lowest(ElementType type) {
  if (is_signed_integer(type)) return from_bits(type, ~highest(type).bits_);
  if (is_float(type) && type != ElementType::f8e8m0) return from_double(type, -highest(type).as_double());
  return {type, 0};
}

double Scalar::as_double() const {
  if (type_ == ElementType::f32) return std::bit_cast<float>(static_cast<uint32_t>(bits_));
  if (type_ == ElementType::f64) return std::bit_cast<double>(bits_);
  if (is_float(type_)) return decode_narrow_float(type_, static_cast<uint32_t>(bits_));
  return is_signed_integer(type_) ? static_cast<double>(as_int()) : static_cast<double>(bits_);
}

int64_t Scalar::as_int() const {
  if (is_float(type_)) return saturate_to_int(as_double());
  if (!is_signed_integer(type_)) return static_cast<int64_t>(bits_);
  const int unused = 64 - bit_width(type_);
  return static_cast<int64_t>(bits_ << unused) >> unused;
}

Scalar Scalar::cast(ElementType type) const {
  if (type == type_) return *this;
  if (is_float(type_) || (type_ == ElementType::u64 && is_float(type))) return from_double(type, as_double());
  return from_int(type, as_int());
}

}  // namespace onnxc
