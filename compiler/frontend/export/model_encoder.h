#pragma once

#include <functional>
#include <string_view>

#include "compiler/frontend/export/wire_writer.h"
#include "compiler/frontend/model.h"

namespace onnxc::frontend {

/// Makes the TensorProto for a weight, which may or may not hold its elements.
using WeightEncoder = std::function<Message(std::string_view name, const Tensor& tensor)>;

/// The ModelProto. The initializers of a function become Constant nodes.
Message encode_model(const Model& model, const WeightEncoder& encode_weight);

/// A StringStringEntryProto.
Message encode_entry(std::string_view key, std::string_view value);

}  // namespace onnxc::frontend
