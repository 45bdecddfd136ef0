#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <variant>

#include "compiler/frontend/model.h"

namespace onnxc::driver {

struct ModelFile {
  std::string path;
};

/// What a model's file would hold, in any of its formats.
struct ModelBytes {
  /// They are not copied, and must stay until the artifact has been written.
  std::span<const std::byte> bytes;
  /// The folder that the locations of external data are relative to. If it is empty, external data is refused.
  std::string data_folder;
};

/// The nodes of a frontend::Model may be in any order, and its names are checked as a file's are.
using ModelSource = std::variant<ModelFile, ModelBytes, frontend::Model>;

struct SourceModel {
  frontend::Model model;
  /// Computes the artifact's "source_hash", and so reads all the weights. Bytes have the hash of a file that holds
  /// them, and a graph has that of its encoding as ONNX.
  std::function<std::string()> hash;
};

/// Throws UserError with the cause, but not the model's name.
SourceModel read_source(ModelSource source);

}  // namespace onnxc::driver
