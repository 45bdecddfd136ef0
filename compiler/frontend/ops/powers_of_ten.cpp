#include "compiler/frontend/ops/powers_of_ten.h"

#include <bit>
#include <cmath>

namespace onnxc::frontend::ops {
namespace {

/// Keeps the top 26 bits of a significand. Products of such heads are exact, whether or not they are fused with a sum.
constexpr uint64_t head_mask = ~uint64_t{0} << 27;

/// `(high + low) * 2^exponent`, in double-double arithmetic.
struct ExactPower {
  void step(bool up) {
    const double next = up ? high * 10 : high / 10;
    const double rest = up ? std::fma(high, 10, -next) + low * 10 : (std::fma(next, -10, high) + low) / 10;
    const double sum = next + rest;
    const int shift = std::ilogb(sum);
    high = std::ldexp(sum, -shift);
    low = std::ldexp(rest - (sum - next), -shift);
    exponent += shift;
  }

  double high = 1;
  double low = 0;
  int exponent = 0;
};

/// A row for each power: the head of the significand, its rest, and two factors of the power of two.
Tensor power_table() {
  constexpr int64_t columns = 4;
  Tensor table = Tensor::zeros(ElementType::f64, {2 * PowerOfTen::largest_exponent + 1, columns});
  for (const int64_t direction : {1, -1}) {
    ExactPower power;
    for (int64_t k = 0; k <= PowerOfTen::largest_exponent; ++k, power.step(direction == 1)) {
      const auto head = std::bit_cast<double>(std::bit_cast<uint64_t>(power.high) & head_mask);
      int64_t place = (PowerOfTen::largest_exponent + direction * k) * columns;
      for (const double entry : {head, power.high - head + power.low, std::ldexp(1.0, power.exponent / 2),
                                 std::ldexp(1.0, power.exponent - power.exponent / 2)}) {
        table.set(place++, Scalar::from_double(ElementType::f64, entry));
      }
    }
  }
  return table;
}

}  // namespace

Expr integer_power_of_ten(Formula& formula, ir::Function& function, const Expr& exponent) {
  constexpr int64_t count = 20;
  Tensor table = Tensor::zeros(ElementType::u64, {count});
  uint64_t power = 1;
  for (int64_t k = 0; k < count; ++k, power *= 10) table.set(k, Scalar::from_bits(ElementType::u64, power));
  return formula.read_at(constant(function, table),
                         {minimum(maximum(cast(exponent, ElementType::i64), Dim(0)), Dim(count - 1))});
}

PowerOfTen::PowerOfTen(Formula& formula, ir::Function& function, const Expr& exponent) {
  const Value table = constant(function, power_table());
  const Expr row = minimum(maximum(exponent, Dim(-largest_exponent)), Dim(largest_exponent)) + Dim(largest_exponent);
  const auto entry = [&](int64_t column) { return formula.read_at(table, {row, Dim(column)}); };
  significand_ = {entry(0), entry(1)};
  halves_ = {entry(2), entry(3)};
}

LongFloat PowerOfTen::times_significand(const Expr& x) const {
  const Expr bits = Expr::apply(ScalarOp::bitcast, {x}, ElementType::u64);
  const Expr head = Expr::apply(
      ScalarOp::bitcast, {bits && Expr::constant(Scalar::from_bits(ElementType::u64, head_mask))}, ElementType::f64);
  return {head * significand_.high, (x - head) * significand_.high + x * significand_.low};
}

}  // namespace onnxc::frontend::ops
