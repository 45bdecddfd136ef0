#include "compiler/support/narrow_float.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/support/error.h"

namespace onnxc {
namespace {

using Specials = NarrowFloatFormat::Specials;

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
constexpr int e8m0_bias = 127;
constexpr uint32_t e8m0_nan = 0xFF;

uint32_t sign_bit(const NarrowFloatFormat& format) { return 1U << (format.exponent_bits + format.mantissa_bits); }

uint32_t encode_e8m0(double value) {
  if (std::isnan(value) || std::isinf(value)) return e8m0_nan;
  int exponent = 0;
  const double fraction = std::frexp(std::abs(value), &exponent);
  if (fraction == 0) return 0;
  return std::clamp<int>(exponent - (fraction < 0.75 ? 1 : 0) + e8m0_bias, 0, e8m0_nan);
}

}  // namespace

uint32_t NarrowFloatFormat::largest() const {
  const uint32_t all_ones = sign_bit(*this) - 1;
  if (specials == Specials::ieee) return all_ones - (1U << mantissa_bits);
  return specials == Specials::nan_all_ones ? all_ones - 1 : all_ones;
}

NarrowFloatFormat narrow_float_format(ElementType type) {
  switch (type) {
    case ElementType::f16:
      return {5, 10, 15, Specials::ieee};
    case ElementType::bf16:
      return {8, 7, 127, Specials::ieee};
    case ElementType::f8e4m3fn:
      return {4, 3, 7, Specials::nan_all_ones};
    case ElementType::f8e4m3fnuz:
      return {4, 3, 8, Specials::nan_negative_zero};
    case ElementType::f8e5m2:
      return {5, 2, 15, Specials::ieee};
    case ElementType::f8e5m2fnuz:
      return {5, 2, 16, Specials::nan_negative_zero};
    case ElementType::f6e2m3:
      return {2, 3, 1, Specials::none};
    case ElementType::f6e3m2:
      return {3, 2, 3, Specials::none};
    case ElementType::f4e2m1:
      return {2, 1, 1, Specials::none};
    default:
      bug("{} is not a narrow float type", long_name(type));
  }
}

double decode_narrow_float(ElementType type, uint32_t bits) {
  if (type == ElementType::f8e8m0) {
    return bits == e8m0_nan ? not_a_number : std::ldexp(1.0, static_cast<int>(bits) - e8m0_bias);
  }
  const NarrowFloatFormat format = narrow_float_format(type);
  const uint32_t magnitude = bits & (sign_bit(format) - 1);
  const double sign = (bits & sign_bit(format)) == 0 ? 1 : -1;
  if (format.specials == Specials::nan_negative_zero && bits == sign_bit(format)) return not_a_number;
  if (magnitude > format.largest()) {
    const bool infinite = format.specials == Specials::ieee && magnitude == format.largest() + 1;
    return std::copysign(infinite ? std::numeric_limits<double>::infinity() : not_a_number, sign);
  }
  const int exponent = static_cast<int>(magnitude >> format.mantissa_bits);
  const uint32_t one = 1U << format.mantissa_bits;
  const uint32_t mantissa = (magnitude & (one - 1)) | (exponent == 0 ? 0 : one);
  return sign * std::ldexp(mantissa, std::max(exponent, 1) - format.bias - format.mantissa_bits);
}

uint32_t encode_narrow_float(ElementType type, double value) {
  if (type == ElementType::f8e8m0) return encode_e8m0(value);
  const NarrowFloatFormat format = narrow_float_format(type);
  const uint32_t sign = std::signbit(value) ? sign_bit(format) : 0;
  const bool unsigned_zero = format.specials == Specials::nan_negative_zero;
  if (std::isnan(value)) {
    if (format.specials == Specials::ieee) return sign | (format.largest() + 1) | (1U << (format.mantissa_bits - 1));
    return format.specials == Specials::nan_all_ones ? sign | (sign_bit(format) - 1) : sign_bit(format);
  }
  uint64_t magnitude = std::numeric_limits<uint64_t>::max();
  if (std::isfinite(value)) {
    const int smallest_exponent = 1 - format.bias;
    const int exponent = value == 0 ? smallest_exponent : std::max(std::ilogb(value), smallest_exponent);
    // The leading one, or a mantissa that rounds up to two, carries into the exponent field.
    const double mantissa = std::nearbyint(std::ldexp(std::abs(value), format.mantissa_bits - exponent));
    magnitude =
        (static_cast<uint64_t>(exponent - smallest_exponent) << format.mantissa_bits) + static_cast<uint64_t>(mantissa);
  }
  if (magnitude > format.largest()) {
    if (unsigned_zero) return sign_bit(format);
    return sign | (format.largest() + (format.specials == Specials::none ? 0 : 1));
  }
  return magnitude == 0 && unsigned_zero ? 0 : sign | static_cast<uint32_t>(magnitude);
}

}  // namespace onnxc
