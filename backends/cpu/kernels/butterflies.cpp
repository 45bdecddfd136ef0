#include "backends/cpu/kernels/butterflies.h"

#include <array>
#include <cmath>
#include <numbers>

#include "backends/kernel/maths.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;
using Complexes = std::vector<Complex>;

/// Taylor's series of `cos(t)` from the power 0, or of `sin(t) / t` from 1, in `t * t`. Up to an eighth of a turn, what
/// it leaves out is below the last place of a double.
constexpr std::array<double, 9> taylor_series(int power) {
  std::array<double, 9> terms{1};
  for (size_t k = 1; k < terms.size(); ++k, power += 2) terms[k] = -terms[k - 1] / ((power + 1) * (power + 2));
  return terms;
}

double angle_of(size_t k, size_t n) {
  return 2 * std::numbers::pi * static_cast<double>(k % n) / static_cast<double>(n);
}

Complex times_minus_i(const Complex& a) { return {a.im, -a.re}; }

/// `a * exp(-2 pi i * k / n)`.
Complex rotated(Complex a, size_t k, size_t n) {
  if (4 * k % n != 0) return a * Complex{std::cos(angle_of(k, n)), -std::sin(angle_of(k, n))};
  for (size_t quarter = 0; quarter < 4 * k / n % 4; ++quarter) a = times_minus_i(a);
  return a;
}

Complex add_scaled(const Complex& total, const Complex& a, double factor) {
  return {mul_add(a.re, factor, total.re), mul_add(a.im, factor, total.im)};
}

/// Bins k and n - k share their products, as do samples j and n - j.
Complexes odd_butterfly(const Complexes& x) {
  const size_t n = x.size();
  Complexes sums(n / 2 + 1);
  Complexes differences(n / 2 + 1);
  Complexes bins(n, x[0]);
  for (size_t j = 1; j <= n / 2; ++j) {
    sums[j] = x[j] + x[n - j];
    differences[j] = x[j] - x[n - j];
    bins[0] = bins[0] + sums[j];
  }
  for (size_t k = 1; k <= n / 2; ++k) {
    Complex even = x[0];
    Complex odd = scaled(differences[1], std::sin(angle_of(k, n)));
    for (size_t j = 1; j <= n / 2; ++j) {
      even = add_scaled(even, sums[j], std::cos(angle_of(j * k, n)));
      if (j > 1) odd = add_scaled(odd, differences[j], std::sin(angle_of(j * k, n)));
    }
    bins[k] = even + times_minus_i(odd);
    bins[n - k] = even - times_minus_i(odd);
  }
  return bins;
}

/// One step of Cooley and Tukey's decimation in time.
Complexes split_butterfly(const Complexes& x, size_t radix) {
  const size_t n = x.size();
  std::vector<Complexes> parts(radix);
  for (size_t j = 0; j < n; ++j) parts[j % radix].push_back(x[j]);
  for (Complexes& part : parts) part = butterfly(part);
  Complexes bins(n);
  for (size_t k = 0; k < n / radix; ++k) {
    Complexes legs;
    for (size_t j = 0; j < radix; ++j) legs.push_back(rotated(parts[j][k], j * k, n));
    legs = butterfly(legs);
    for (size_t j = 0; j < radix; ++j) bins[k + j * n / radix] = legs[j];
  }
  return bins;
}

}  // namespace

Complex operator+(const Complex& a, const Complex& b) { return {a.re + b.re, a.im + b.im}; }
Complex operator-(const Complex& a, const Complex& b) { return {a.re - b.re, a.im - b.im}; }
Complex operator*(const Complex& a, const Complex& b) {
  return {mul_add(a.re, b.re, -(a.im * b.im)), mul_add(a.re, b.im, a.im * b.re)};
}
Complex scaled(const Complex& a, const Value& factor) { return {a.re * factor, a.im * factor}; }
Complex conjugate(const Complex& a) { return {a.re, -a.im}; }
Complex converted(const Complex& a, Base base) { return {convert(a.re, base), convert(a.im, base)}; }

Complex unit_root(const Value& numerator, const Value& denominator) {
  const Value quarters = convert(numerator * 4 / denominator + 0.5, Base::i32);
  const Value nearest = convert(quarters, Base::f64) * denominator;
  const Value angle = (numerator * 4 - nearest) / denominator * (std::numbers::pi / 2);
  const Value square = angle * angle;
  const Complex rest{polynomial(square, taylor_series(0)), -(polynomial(square, taylor_series(1)) * angle)};
  const auto turned_if = [&](int64_t bit, const Complex& plain, const Complex& turned) -> Complex {
    const Value stays = equal(quarters & bit, 0);
    return {select(stays, plain.re, turned.re), select(stays, plain.im, turned.im)};
  };
  const Complex within_half = turned_if(1, rest, times_minus_i(rest));
  return turned_if(2, within_half, {-within_half.re, -within_half.im});
}

Complexes butterfly(const Complexes& values) {
  const size_t n = values.size();
  if (n == 1) return values;
  if (n == 2) return {values[0] + values[1], values[0] - values[1]};
  for (const size_t radix : {4, 2, 3}) {
    if (n % radix == 0 && n > radix) return split_butterfly(values, radix);
  }
  return odd_butterfly(values);
}

}  // namespace onnxc::backends::cpu
