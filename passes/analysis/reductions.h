#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/ops.h"

// Questions about the reductions in a formula.

namespace onnxc::passes {

/// Those that every element evaluates and that depend only on indices of the result, so that they can be computed
/// ahead. Inner ones come first.
std::vector<ir::Expr> standalone_reductions(const ir::Expr& element);

/// `shape` with 1 for each axis that `reduction` does not depend on.
Shape shape_of_totals(const ir::Expr& reduction, Shape shape);

/// The extent of a reduction where all indices are 0.
Dim first_extent(const ir::Expr& reduction);
/// The product of that for a reduction and those directly inside it; 1 for any other formula.
Dim steps_in(const ir::Expr& reduction);

/// An axis before the last along which the elements share reductions, as in a softmax over channels. Its loop belongs
/// inside that of the last axis, so that each column is reduced once.
std::optional<int64_t> column_axis(const ir::Compute& loops);

/// The powers of a softmax, which are both summed and part of the result. They are better stored than computed twice.
struct ReusedTerms {
  ir::Expr sum;
  /// The one axis that the sum runs along, and its term at the index of that axis.
  int64_t axis = 0;
  ir::Expr term;
};

std::optional<ReusedTerms> find_reused_terms(const ir::Compute& loops);

/// `expr` with `replacement` in the place of `part`.
ir::Expr replaced(const ir::Expr& expr, const ir::Expr& part, const ir::Expr& replacement);

}  // namespace onnxc::passes
