#pragma once

#include <array>

#include "compiler/frontend/ops/common.h"

namespace onnxc::frontend::ops {

/// 10^k as u64, for an integer k from 0 to 19.
Expr integer_power_of_ten(Formula& formula, ir::Function& function, const Expr& exponent);

/// A number as the sum of two f64, of which the second is much the smaller.
struct LongFloat {
  Expr high;
  Expr low;
};

/// 10^k, for converting between decimal and binary, which rounds right only with more precision and range than f64 has.
/// It is a significand of about 78 bits, from 1 to 2, times a power of two.
class PowerOfTen {
 public:
  /// Beyond this, every product with a finite number that is not zero overflows or vanishes.
  static constexpr int64_t largest_exponent = 350;

  /// `exponent` is an i64, which is clamped to that size.
  PowerOfTen(Formula& formula, ir::Function& function, const Expr& exponent);

  [[nodiscard]] LongFloat times_significand(const Expr& x) const;
  /// Exact, unless the result leaves the range of normal numbers.
  [[nodiscard]] Expr times_power_of_two(const Expr& x) const { return x * halves_[0] * halves_[1]; }

 private:
  LongFloat significand_;
  std::array<Expr, 2> halves_;
};

}  // namespace onnxc::frontend::ops
