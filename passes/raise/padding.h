#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// Makes zeros that are added around the input of a convolution that convolution's own padding, so they are never
/// stored.
bool raise_padding(ir::Function& function);

}  // namespace onnxc::passes
