#pragma once

#include <cstdint>

#include "compiler/support/element_type.h"

namespace onnxc {

/// One element of a numeric or boolean type, held exactly.
class Scalar {
 public:
  Scalar() = default;
  /// Floats round to nearest even. Integers truncate toward zero and wrap; NaN gives zero.
  static Scalar from_double(ElementType type, double value);
  /// Integers wrap, floats round, and a boolean is whether the value is not zero.
  static Scalar from_int(ElementType type, int64_t value);
  /// From the stored bit pattern, in the low bits.
  static Scalar from_bits(ElementType type, uint64_t bits);
  /// The least and the greatest value of a type; the infinities where it has them.
  static Scalar lowest(ElementType type);
  static Scalar highest(ElementType type);

  [[nodiscard]] ElementType type() const { return type_; }
  [[nodiscard]] uint64_t bits() const { return bits_; }
  [[nodiscard]] double as_double() const;
  /// Floats truncate and saturate; a uint64 keeps its bits.
  [[nodiscard]] int64_t as_int() const;
  [[nodiscard]] Scalar cast(ElementType type) const;

  /// Compares bits, so a NaN equals itself and 0 differs from -0.
  bool operator==(const Scalar&) const = default;

 private:
  Scalar(ElementType type, uint64_t bits) : type_(type), bits_(bits) {}

  ElementType type_ = ElementType::f32;
  uint64_t bits_ = 0;
};

}  // namespace onnxc
