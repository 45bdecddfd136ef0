#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "compiler/frontend/model.h"

namespace onnxc::frontend {

/// Reads a binary ONNX file or one of the text formats, and establishes the invariants of Model. Raw weights, embedded
/// or external, are ranges of mapped files, which the tensors keep alive.
/// Throws UserError with the cause but not `path`, which the caller adds as context.
Model read_model(const std::string& path);

/// The same for the contents of such a file, which must outlive the model's tensors. External data is looked for in
/// `data_folder`, and refused if that is empty.
Model read_model_bytes(std::span<const std::byte> bytes, const std::string& data_folder = {});

/// The same for a model in ONNX's textual syntax, the one of .onnxtxt files.
Model parse_model_text(std::string_view text);

}  // namespace onnxc::frontend
