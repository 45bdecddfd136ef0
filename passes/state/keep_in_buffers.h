#pragma once

#include <span>

#include "compiler/ir/module.h"
#include "passes/state/retained_tensor.h"

namespace onnxc::passes {

/// Gives an imported module a buffer for each state that has one, as one more input and in the place of its output.
/// What read the state reads a slice of the buffer, and a concatenation onto it becomes a scatter into the buffer,
/// inside functions and branches too. Adds checks against the capacity, and fills in the fields that belong to one
/// module. Returns whether there is any state.
bool keep_in_buffers(ir::Module& module, std::span<RetainedTensor> states);

}  // namespace onnxc::passes
