#pragma once

#include "compiler/frontend/model.h"
#include "compiler/frontend/read/tensor_decoder.h"
#include "compiler/frontend/read/wire_reader.h"

namespace onnxc::frontend {

/// A ModelProto as it is stored: its nodes may be unsorted and its names undefined.
Model decode_model(Bytes message, TensorDecoder& tensors);

}  // namespace onnxc::frontend
