#pragma once

#include "compiler/ir/function.h"

// A state's lineage is the chain of values from its input to its next value, each of which could be made in the memory
// of the one before: by scattering, or by appending along `axis` unless that is -1.

namespace onnxc::passes {

/// The operand that `value` continues, through a call or a branch too.
std::optional<size_t> continued_operand(ir::Value value, int64_t axis);

/// The parameter of its function at which the lineage of `value` starts, if it starts at one.
std::optional<int64_t> lineage_start(ir::Value value, int64_t axis);

}  // namespace onnxc::passes
