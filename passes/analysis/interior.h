#pragma once

#include <vector>

#include "compiler/ir/expr.h"

namespace onnxc::passes {

/// The stretch of an axis on which a formula needs no bounds tests and no clamping: all but the borders of a padding or
/// of a sliding window. Its bounds depend on sizes and on the indices of the axes before.
struct Interior {
  /// It runs from the greatest of `begins` up to the least of `ends`, which may both lie outside the axis.
  std::vector<Dim> begins;
  std::vector<Dim> ends;
  /// It is empty if one of these is negative, as in a row at the edge of an image.
  std::vector<Dim> slacks;
  /// Equal to the whole formula there.
  ir::Expr element;

  [[nodiscard]] bool is_bounded() const { return !begins.empty() || !ends.empty(); }
  /// In the middle row, with open sizes at their high_estimate().
  [[nodiscard]] double likely_length(const Dim& extent) const;
};

/// The interior holds for all values of the indices after `axis`, and of those of reductions. If there is nothing to
/// take out, it is the whole axis, with `element` as it is.
Interior find_interior(const ir::Expr& element, int64_t axis);

}  // namespace onnxc::passes
