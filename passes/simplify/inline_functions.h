#pragma once

#include "compiler/ir/module.h"

namespace onnxc::passes {

/// Inlines each function that is called once, or is so small that a call would only keep its work from fusing with that
/// around it. A function that binds a symbol is never copied.
bool inline_functions(ir::Module& module);

}  // namespace onnxc::passes
