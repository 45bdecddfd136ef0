#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/ops.h"

namespace onnxc::backends::cpu {

/// How a window moves along an axis: tap `t` of place `x` reads at `stride * x + dilation * t`.
struct Slide {
  /// The reduction over the taps. Empty if there is only one.
  ir::Expr reduction;
  int64_t stride = 1;
  int64_t dilation = 1;

  [[nodiscard]] int64_t taps() const { return reduction.empty() ? 1 : reduction.extent().value(); }
  /// From the first tap of a place to its last.
  [[nodiscard]] int64_t span() const { return dilation * (taps() - 1) + 1; }
};

/// A window that slides along the last axis, as those of pools and depthwise convolutions do if channels are first.
/// Its taps read from lines, which are rows of the input with their padding.
struct SlidingWindow {
  /// The whole nest of reductions.
  ir::Expr window;
  Slide across;
  /// Along the axis before the last. A pool has one tap here, since its lines are reduced over all other axes already.
  Slide down;
  /// An element of a line. Indices of those two axes count lines, and the places in a line.
  ir::Expr line;
  /// That holds from the greatest of `begins` up to the least of `ends`. All else is `padding`.
  std::vector<Dim> begins;
  std::vector<Dim> ends;
  ir::Expr padding;
  /// The factor of a tap, or empty. It is the same for all places.
  ir::Expr weight;
};

/// `loops` are the simplest ones, and have two axes or more. Finds only windows that gain from lines.
std::optional<SlidingWindow> find_sliding_window(const ir::Compute& loops);

}  // namespace onnxc::backends::cpu
