#include "compiler/ir/winograd.h"

#include <cmath>

#include "compiler/support/error.h"

namespace onnxc::ir {
namespace {

/// Points near 1 in size keep the rounding errors small.
std::vector<double> points_for(int64_t span) {
  switch (span) {
    case 4:
      return {0, 1, -1};
    case 5:
      return {0, 0.75, -0.75, 1.5};
    case 6:
      return {0, 0.625, -0.625, 1.5, -1.5};
    case 7:
      return {0.25, -0.25, 0.875, -0.875, 2, -2};
    default:
      ONNXC_ASSERT(span == WinogradMatrices::longest_span);
      return {0, 0.5, -0.5, 1, -1, 2, -2};
  }
}

}  // namespace

WinogradMatrices::WinogradMatrices(int64_t tile, int64_t taps)
    : tile_(tile), taps_(taps), points_(points_for(span())) {}

// A row is the coefficients of the polynomial that vanishes at all the other points.
double WinogradMatrices::input(int64_t point, int64_t place) const {
  std::vector<double> product(span());
  product[0] = 1;
  for (int64_t other = 0; other < std::ssize(points_); ++other) {
    if (other == point) continue;
    for (size_t power = product.size(); power-- > 0;)
      product[power] = (power > 0 ? product[power - 1] : 0) - points_[other] * product[power];
  }
  return product[place];
}

double WinogradMatrices::weights(int64_t point, int64_t tap) const {
  double distances = 1;
  for (int64_t other = 0; point < std::ssize(points_) && other < std::ssize(points_); ++other) {
    if (other != point) distances *= points_[point] - points_[other];
  }
  return evaluation(point, tap, taps_) / distances;
}

double WinogradMatrices::evaluation(int64_t point, int64_t power, int64_t terms) const {
  return point < std::ssize(points_) ? std::pow(points_[point], power) : power == terms - 1 ? 1 : 0;
}

}  // namespace onnxc::ir
