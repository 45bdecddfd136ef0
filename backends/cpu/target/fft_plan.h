#pragma once

#include <cstdint>
#include <vector>

namespace onnxc::backends::cpu {

/// The largest prime that has a butterfly. Its code grows with the square.
inline constexpr int64_t largest_prime_radix = 13;
inline constexpr int64_t widest_fft_vector = 16;

/// How backends/cpu/kernels/fft.h transforms `size` points: as a matrix with `columns` in each row of `lanes`.
struct FftPlan {
  int64_t size = 0;
  int64_t lanes = 0;
  int64_t columns = 0;
  /// Their product is the number of rows.
  std::vector<int64_t> radices;
};

/// Whether no prime factor exceeds largest_prime_radix.
bool has_small_factors(int64_t length);

/// For `length` points if they have small factors, and else for the convolution of Bluestein's algorithm.
/// `lanes` is the number of elements in one of the CPU's `registers`.
FftPlan plan_fft(int64_t length, int64_t lanes, int64_t registers);

}  // namespace onnxc::backends::cpu
