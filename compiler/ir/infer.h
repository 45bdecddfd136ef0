#pragma once

#include "compiler/ir/ops.h"

namespace onnxc::ir {

/// The types of an operation's results. Throws UserError, saying what does not fit, for operands it cannot take.
std::vector<Type> infer_types(const Operation& operation, std::span<const Type* const> operands);

/// The number of places at which a window fits along a padded axis.
Dim window_count(const Dim& padded_size, const Dim& kernel, int64_t stride, int64_t dilation);

}  // namespace onnxc::ir
