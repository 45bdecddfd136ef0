#pragma once

#include "compiler/ir/function.h"

namespace onnxc::interpreter {

/// The elements of a small, statically shaped integer or boolean result, if they follow from its operands' known
/// elements. May throw UserError for work that would fail or overflow.
std::optional<std::vector<Dim>> symbolic_elements(const ir::Operation& operation, const ir::Values& operands,
                                                  const ir::Type& result);

}  // namespace onnxc::interpreter
