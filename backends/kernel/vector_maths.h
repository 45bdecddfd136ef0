#pragma once

#include "backends/kernel/builder.h"
#include "compiler/ir/scalar_op.h"

namespace onnxc::kernel {

/// log, sin, cos and pow of f32 in whole vectors, for a CPU, where the C library would take a lane at a time. They are
/// within two units in the last place. Huge angles and negative bases still go to the library. For any other
/// operation the result is empty.
Value vector_function(ir::ScalarOp op, const Values& arguments);

}  // namespace onnxc::kernel
