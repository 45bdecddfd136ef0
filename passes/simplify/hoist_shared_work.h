#pragma once

#include "compiler/ir/module.h"

namespace onnxc::passes {

/// Work that depends only on arguments that are the same value at every call, such as masks and rotary tables, is done
/// once by the caller and passed in.
bool hoist_shared_work(ir::Module& module);

}  // namespace onnxc::passes
