#pragma once

#include <cstdint>

#include "compiler/support/element_type.h"

namespace onnxc {

/// The value of `bits` in a float type narrower than 32 bits.
double decode_narrow_float(ElementType type, uint32_t bits);

/// Rounds to nearest even. What is out of range becomes infinity where the type has one, else NaN where it has one,
/// else the largest value. Clamp first to saturate.
uint32_t encode_narrow_float(ElementType type, double value);

/// How a narrow float type lays out its bits.
struct NarrowFloatFormat {
  enum class Specials : uint8_t {
    ieee,               ///< The top exponent holds the infinities and NaNs.
    nan_all_ones,       ///< No infinity; NaN is all ones below the sign.
    nan_negative_zero,  ///< No infinity and no -0, whose bits are NaN.
    none,
  };
  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;

  /// The bits of the largest finite value.
  [[nodiscard]] uint32_t largest() const;
};

/// For every narrow float type but f8e8m0, which is a bare exponent.
NarrowFloatFormat narrow_float_format(ElementType type);

}  // namespace onnxc
