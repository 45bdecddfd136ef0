#pragma once

#include "compiler/ir/module.h"

namespace onnxc::ir {

/// Throws InternalError unless every value is defined before its uses and in the same function, every node has the
/// types that inference gives it, every symbol is bound before it is needed, and the entry matches the interface.
void verify(const Module& module);

}  // namespace onnxc::ir
