#pragma once

#include <vector>

#include "backends/kernel/builder.h"

// Complex arithmetic in registers, for the FFT.

namespace onnxc::backends::cpu {

struct Complex {
  kernel::Value re;
  kernel::Value im;
};

Complex operator+(const Complex& a, const Complex& b);
Complex operator-(const Complex& a, const Complex& b);
Complex operator*(const Complex& a, const Complex& b);
Complex scaled(const Complex& a, const kernel::Value& factor);
Complex conjugate(const Complex& a);
Complex converted(const Complex& a, kernel::Base base);

/// `exp(-2 pi i * numerator / denominator)`, of f64 integers that are not negative. Quarter turns are exact.
Complex unit_root(const kernel::Value& numerator, const kernel::Value& denominator);

/// The forward discrete Fourier transform of a few values, as straight-line code.
std::vector<Complex> butterfly(const std::vector<Complex>& values);

}  // namespace onnxc::backends::cpu
