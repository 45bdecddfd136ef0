#pragma once

#include "compiler/ir/expr.h"

namespace onnxc::ir {

/// A position as `uniform + symbolic`, where only `stride * index` in the second has to do with a loop index.
struct LinearPosition {
  Expr uniform;  ///< May be empty.
  Dim symbolic;
  Dim stride;
};

std::optional<LinearPosition> as_linear(const Expr& position, int64_t index);

/// Whether `position` is `uniform + index`, or does not depend on that index: whether a vector along it is one load.
bool is_contiguous(const Expr& position, int64_t index);

/// How many loads in `expr` are not contiguous along `index`.
int64_t scattered_loads(const Expr& expr, int64_t index);

/// The distance between the elements of a vector along `index`, if it is a constant.
std::optional<int64_t> constant_stride(const Expr& position, int64_t index);

/// For a comparison of sizes and indices, a number that is negative exactly where it does not hold.
std::optional<Dim> slack_of(const Expr& comparison);

/// The conditions that `condition` joins by `&&`.
std::vector<Expr> conjuncts_of(const Expr& condition);

/// Puts `value` in the place of one loop index.
Substitution index_to(int64_t number, const Dim& value);

}  // namespace onnxc::ir
