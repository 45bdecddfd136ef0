#pragma once

#include "backends/kernel/builder.h"
#include "compiler/ir/expr.h"

namespace onnxc::kernel {

/// An elementary function or a division of integers in whole vectors, for a CPU, which would else take a lane at a
/// time. `arguments` are the values of those of `call`. Results are within four units in the last place, and special
/// values are the C library's, which still gets huge angles and a few other rare arguments. The result is empty for any
/// other operation, and for those that maths.h has inline.
Value vector_function(const ir::Expr& call, const Values& arguments);

}  // namespace onnxc::kernel
