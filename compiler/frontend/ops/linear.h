#pragma once

#include "compiler/frontend/ops/common.h"

namespace onnxc::frontend::ops {

/// `alpha * A * B + beta * C` from the first three inputs, as in Gemm.
Value gemm(Op& op);

}  // namespace onnxc::frontend::ops
