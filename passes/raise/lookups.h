#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// Turns the product of one-hot rows and a stored matrix into a lookup of its rows, which is how JAX and TensorFlow
/// often spell an embedding. The matrix must be finite, since zero times an infinity is not zero.
bool raise_lookups(ir::Function& function);

}  // namespace onnxc::passes
