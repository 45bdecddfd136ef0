#pragma once

#include <functional>
#include <span>
#include <vector>

#include "compiler/ir/ops.h"

namespace onnxc::ir {

/// An operand of a convolution, in whatever layout it lies. `shape` and the indices of `at` have Conv's order of axes.
struct ConvOperand {
  Shape shape;
  std::function<Expr(const std::vector<Dim>&)> at;
};

/// The element of a convolution at `index`: a sum over the taps and, innermost, over the channels of the group.
Expr convolution_sum(const Conv& op, const ConvOperand& input, const ConvOperand& weights, std::span<const Dim> index);

}  // namespace onnxc::ir
