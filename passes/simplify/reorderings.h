#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// A shorter spelling of the chain of reshapes and transposes that ends in `value`, or an empty Value.
ir::Value shorten_reordering(ir::Value value);

}  // namespace onnxc::passes
