#pragma once

#include "backends/kernel/formula_emitter.h"

namespace onnxc::backends::cpu {

/// Where the element of a view (see compiler/ir/left_operand.h) at the current indices lies. Padding is at `zeros`.
kernel::Value address_of(kernel::Frame& frame, kernel::FormulaEmitter& emitter, const ir::Expr& view,
                         const kernel::Value& zeros);

/// Scratch space that holds at least `count` words of zeros.
kernel::Value make_zeros(kernel::Frame& frame, const Dim& count, int64_t lanes);

}  // namespace onnxc::backends::cpu
