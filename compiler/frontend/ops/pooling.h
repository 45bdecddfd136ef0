#pragma once

#include "compiler/frontend/ops/common.h"

namespace onnxc::frontend::ops {

/// ONNX's AveragePool and GlobalAveragePool of `input`.
Value average_pool(const Op& op, Value input);
Value global_average_pool(Value input);

}  // namespace onnxc::frontend::ops
