#pragma once

#include "compiler/ir/module.h"

namespace onnxc::passes {

/// Takes out of a loop the matrix products that are no part of its recurrence, and does each as one GEMM for all trips:
/// the input projection of an RNN before the loop, and the projection of its stacked outputs after it.
bool batch_loop_products(ir::Module& module);

}  // namespace onnxc::passes
