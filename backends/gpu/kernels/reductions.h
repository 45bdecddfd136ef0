#pragma once

#include "compiler/ir/module.h"

namespace onnxc::backends::gpu {

/// A reduction that no select guards and that depends only on the indices of the result, so that threads can share it.
struct SharedReduction {
  ir::Expr expr;
  /// 0 if it lies in a reduction that is empty. What it would read may then not exist.
  Dim is_reached;
};

/// Inner ones come first.
std::vector<SharedReduction> shareable_reductions(const ir::Expr& element);

/// A reduction and those directly inside it that can run as one loop with it.
std::vector<ir::Expr> nest_of(const ir::Expr& reduction);
Shape extents_of(const std::vector<ir::Expr>& nest);
/// A guess at the steps of that loop. It errs on the long side, since idle threads cost less than missing ones.
double likely_steps(const ir::Expr& reduction);

/// Cuts a long reduction with few results into pieces, which another kernel computes first. Otherwise a few blocks
/// would do all the work.
bool split_long_reductions(ir::Function& function, double wanted_blocks);

}  // namespace onnxc::backends::gpu
