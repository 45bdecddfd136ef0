#pragma once

#include "compiler/ir/module.h"

namespace onnxc::passes {

/// Makes a loop capture the values that it carries unchanged, so that weights among them are known to be weights, and
/// drops the carried and stacked values that nothing needs.
bool trim_loops(ir::Module& module);

}  // namespace onnxc::passes
