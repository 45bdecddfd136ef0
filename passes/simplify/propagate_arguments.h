#pragma once

#include "compiler/ir/module.h"

namespace onnxc::passes {

/// Moves an argument that is the same small constant or Dims at every call site into the function, where it can fold,
/// and lets one parameter stand for all that always get the same value.
bool propagate_arguments(ir::Module& module);

}  // namespace onnxc::passes
