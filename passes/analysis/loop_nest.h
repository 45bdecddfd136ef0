#pragma once

#include "compiler/ir/ops.h"

namespace onnxc::passes {

/// The same elements in the same order, over the loops that suit them: an axis that the formula divides is split, so
/// that the division goes, and neighbouring axes that it only uses together are merged. There is at least one axis.
ir::Compute simplest_loops(const ir::Compute& compute);

/// A formula for the bytes of a result whose elements are narrower than that; any other as it is.
ir::Compute in_bytes(const ir::Compute& compute);

/// Estimates the work of evaluating `element` over `shape`, in simple vectorizable operations. Like the back ends, it
/// evaluates each part in the outermost loop where it can. Open sizes count as their high_estimate(), or as
/// `least_open_size` if that is more and their range allows.
double formula_cost(const ir::Expr& element, const Shape& shape, double least_open_size = 0);

/// The number of distinct parts, which is about the size of the code.
int64_t formula_size(const ir::Expr& element);

}  // namespace onnxc::passes
