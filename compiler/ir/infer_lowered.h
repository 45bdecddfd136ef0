#pragma once

#include "compiler/ir/ops.h"

namespace onnxc::ir {

/// The part of infer_types() for the forms that only lowering makes.
Type infer_lowered_type(const Operation& operation, std::span<const Type* const> operands);

}  // namespace onnxc::ir
