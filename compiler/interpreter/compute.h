#pragma once

#include "compiler/interpreter/symbols.h"
#include "compiler/ir/expr.h"
#include "compiler/support/tensor.h"

namespace onnxc::interpreter {

/// Sets each element of `result` to `element` at its indices.
void evaluate_formula(const ir::Expr& element, std::span<const Tensor> operands, const Symbols& symbols,
                      Tensor& result);

}  // namespace onnxc::interpreter
