#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// Finds a product of queries and keys that is scaled, masked, put through a softmax and multiplied by values, so that
/// a back end need not store the scores.
bool raise_attention(ir::Function& function);

}  // namespace onnxc::passes
