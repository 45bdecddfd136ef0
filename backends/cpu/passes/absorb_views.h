#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// Lets contractions read through a formula that is a view, such as a concatenation or an enlarged image, where that
/// leaves the formula no other reader. compiler/ir/left_operand.h says what a view is. Runs after fuse().
bool absorb_views(ir::Function& function);

}  // namespace onnxc::passes
