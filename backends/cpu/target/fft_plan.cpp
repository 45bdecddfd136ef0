#include "backends/cpu/target/fft_plan.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace onnxc::backends::cpu {
namespace {

constexpr int64_t narrowest_fft_vector = 4;
/// Of a convolution's size, whose padding is free to choose: larger primes cost more than the padding that they save.
constexpr int64_t largest_padded_radix = 5;

bool is_smooth(int64_t number, int64_t largest_prime) {
  for (int64_t factor = 2; factor <= largest_prime; ++factor) {
    while (number > 1 && number % factor == 0) number /= factor;
  }
  return number <= 1;
}

int64_t convolution_size(int64_t length) {
  int64_t rows = (2 * length - 2) / widest_fft_vector + 1;
  while (!is_smooth(rows, largest_padded_radix)) ++rows;
  return rows * widest_fft_vector;
}

/// As few stages as the registers allow. A prime above `largest` has a stage to itself.
std::vector<int64_t> radices_for(int64_t rows, int64_t largest) {
  std::vector<int64_t> radices;
  while (rows > 1) {
    int64_t radix = largest;
    while (rows % radix != 0) --radix;
    while (radix == 1 || rows % radix != 0) ++radix;
    radices.push_back(radix);
    rows /= radix;
  }
  return radices;
}

/// In steps on a register: the stages down the columns, and for each square its transposition and its last butterfly.
double cost_of(int64_t size, int64_t lanes, int64_t columns, int64_t register_lanes) {
  const int64_t rows = size / columns;
  const int64_t squares = (rows + lanes - 1) / lanes;
  const auto steps = [](int64_t count) { return static_cast<double>(count) * (std::log2(count) + 1); };
  const int64_t pieces = std::max<int64_t>(lanes / register_lanes, 1);
  const double spills = pieces > 1 ? 1.25 : 1;
  return (steps(rows) + static_cast<double>(squares) * (steps(lanes) / 2 + steps(columns))) *
         static_cast<double>(pieces) * spills;
}

}  // namespace

bool has_small_factors(int64_t length) { return is_smooth(length, largest_prime_radix); }

FftPlan plan_fft(int64_t length, int64_t lanes, int64_t registers) {
  FftPlan plan{has_small_factors(length) ? length : convolution_size(length), narrowest_fft_vector, 1};
  double least = std::numeric_limits<double>::infinity();
  for (int64_t width = narrowest_fft_vector; width <= widest_fft_vector; width *= 2) {
    for (int64_t columns = 1; columns <= width; ++columns) {
      if (plan.size % columns != 0 || cost_of(plan.size, width, columns, lanes) >= least) continue;
      least = cost_of(plan.size, width, columns, lanes);
      plan.lanes = width;
      plan.columns = columns;
    }
  }
  plan.radices = radices_for(plan.size / plan.columns, registers / 2);
  return plan;
}

}  // namespace onnxc::backends::cpu
