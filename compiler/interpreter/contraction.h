#pragma once

#include "compiler/interpreter/symbols.h"
#include "compiler/ir/ops.h"

namespace onnxc::interpreter {

void evaluate_matmul(const Tensor& a, const Tensor& b, Tensor& result);
void evaluate_conv(const ir::Conv& conv, const Symbols& symbols, const Tensor& input, const Tensor& weights,
                   Tensor& result);

}  // namespace onnxc::interpreter
