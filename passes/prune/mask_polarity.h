#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// Most masks hide a position by a zero. Whether this input is seen to do the opposite, as PyTorch's `key_padding_mask`
/// does, and a bias that is added as it is.
bool hides_where_set(ir::Value mask);

}  // namespace onnxc::passes
