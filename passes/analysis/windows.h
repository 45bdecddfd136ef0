#pragma once

#include <vector>

#include "compiler/ir/expr.h"

namespace onnxc::passes {

/// The reductions, from the outside in, of the window that `element` always evaluates, as a pool or a depthwise
/// convolution does. They are of one kind, have constant extents, and are so short that a running total is accurate.
/// Empty if there is no such nest, or another beside it.
std::vector<ir::Expr> window_of(const ir::Expr& element);

/// The distinct parts of `formulas` for which `wanted` holds.
std::vector<ir::Expr> parts_of(const std::vector<ir::Expr>& formulas,
                               const std::function<bool(const ir::Expr&)>& wanted);

/// The distinct loads in `formulas` that depend on `index`.
std::vector<ir::Expr> loads_along(const std::vector<ir::Expr>& formulas, int64_t index);

}  // namespace onnxc::passes
