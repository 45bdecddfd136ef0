#pragma once

#include "backends/kernel/formula_emitter.h"

namespace onnxc::kernel {

/// The total of no terms of `reduction`.
Value empty_total(Builder& builder, const ir::Expr& reduction);

/// `total` after one more step of `reduction`. An empty `total` stands for that of no terms.
Value add_term(FormulaEmitter& emitter, const ir::Expr& reduction, const Value& total, const ir::Expr& term);

}  // namespace onnxc::kernel
