#pragma once

#include "compiler/ir/module.h"

namespace onnxc::passes {

/// Moves the work that depends only on weights and constants, packing above all, out of each function into that
/// function's initializer. The initializer is repeated at each call site and the results are passed in as new weights,
/// until all of it has gathered in the module's initializer, which runs at compile time.
/// Work that would make the stored weights much larger stays where it is.
bool split_weights(ir::Module& module);

/// In its place, for a module whose work must wait until it runs: gives it an initializer that does nothing.
bool keep_weight_work(ir::Module& module);

}  // namespace onnxc::passes
