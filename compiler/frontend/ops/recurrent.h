#pragma once

#include "compiler/frontend/ops/common.h"

namespace onnxc::frontend::ops {

/// ONNX's LSTM with these in the place of its inputs W and R.
Values lstm(Op& op, Value input_weights, Value recurrent_weights);

}  // namespace onnxc::frontend::ops
