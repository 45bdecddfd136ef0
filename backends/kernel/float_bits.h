#pragma once

#include <limits>
#include <span>
#include <string_view>

#include "backends/kernel/builder.h"

// What the vector forms of elementary functions are built from. All take f32 or f64, and none needs a fused
// multiply-add, a rounding instruction, or more of 64-bit integers than SSE2 has.

namespace onnxc::kernel {

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double quiet_nan = std::numeric_limits<double>::quiet_NaN();

struct FloatFormat {
  Base integer;
  int64_t mantissa_bits;
  int64_t bias;
  /// Adding this rounds a small number to an integer, and leaves that integer in the low bits.
  double rounding_shift;
};

FloatFormat format_of(const Value& x);

/// `for_f32` or `for_f64`, as the type of `x` says.
template <class T>
T by_type(const Value& x, const T& for_f32, const T& for_f64) {
  return x.base() == Base::f32 ? for_f32 : for_f64;
}

/// Coefficients from the lowest power up: a Chebyshev fit, with as few terms as the type's precision allows.
struct Series {
  std::span<const double> f32;
  std::span<const double> f64;

  [[nodiscard]] Value operator()(const Value& x) const;
  /// `x + x^3 * series(x^2)`.
  [[nodiscard]] Value odd(const Value& x) const;
};

inline Value magnitude(const Value& x) { return unary(Op::abs, x); }
/// `y`, negated where the sign bit of `x` is set.
Value times_sign_of(const Value& x, const Value& y);
/// The nearest integer to `x * factor`, which must be below a quarter of the rounding shift.
Value nearest_integer(const Value& x, double factor);
/// For an integer `n` that is the exponent of a normal number.
Value power_of_two(const Value& n);

/// `quick`, but in the lanes where `hard` holds what the C library's function gives.
Value unless_hard(const Value& quick, const Value& hard, std::string_view name, const Values& arguments);

}  // namespace onnxc::kernel
