#pragma once

#include "compiler/interpreter/buffer_pool.h"
#include "compiler/interpreter/symbols.h"
#include "compiler/interpreter/view.h"
#include "compiler/ir/ops.h"

namespace onnxc::interpreter {

/// The result of any operation but Parameter and control. Views copy nothing until their elements are needed.
View evaluate_operation(const ir::Operation& operation, std::span<const View> operands, const ir::Type& result,
                        const Symbols& symbols, const BufferPool& pool);

/// As evaluate_operation(), for operations without symbols.
Tensor evaluate_static(const ir::Operation& operation, std::span<const Tensor> operands, const ir::Type& result);

}  // namespace onnxc::interpreter
