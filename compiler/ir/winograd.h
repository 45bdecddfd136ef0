#pragma once

#include <cstdint>
#include <vector>

namespace onnxc::ir {

/// The matrices of Winograd's method F(tile, taps), which gives `tile` neighbouring outputs of a convolution with
/// `tile + taps - 1` products:
///
///     outputs = output * ((weights * kernel) . (input * inputs))
///
/// The construction is Toom and Cook's: both sides are polynomials, which are evaluated at a few points and at
/// infinity.
class WinogradMatrices {
 public:
  /// Beyond this the rounding errors grow quickly.
  static constexpr int64_t longest_span = 8;
  static constexpr int64_t shortest_span = 4;

  WinogradMatrices(int64_t tile, int64_t taps);

  [[nodiscard]] int64_t span() const { return tile_ + taps_ - 1; }
  [[nodiscard]] double input(int64_t point, int64_t place) const;
  [[nodiscard]] double weights(int64_t point, int64_t tap) const;
  [[nodiscard]] double output(int64_t place, int64_t point) const { return evaluation(point, place, tile_); }

 private:
  /// What power `power` of a polynomial of `terms` terms adds to its value at a point.
  [[nodiscard]] double evaluation(int64_t point, int64_t power, int64_t terms) const;

  int64_t tile_;
  int64_t taps_;
  /// All but the last, which is infinity.
  std::vector<double> points_;
};

}  // namespace onnxc::ir
