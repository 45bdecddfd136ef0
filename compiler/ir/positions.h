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

}  // namespace onnxc::ir
