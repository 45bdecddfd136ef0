#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace onnxc::driver {

struct ValueDescription {
  std::string name;
  /// "tensor", "sequence", "map" or "maps".
  std::string kind;
  /// "float32".
  std::string type;
  /// A size, or the name or formula of one that varies.
  std::vector<std::variant<int64_t, std::string>> shape;
  bool optional = false;
};

struct ArtifactDescription {
  /// The prefix of the C symbols.
  std::string name;
  /// "shared" or "static".
  std::string kind;
  int64_t file_bytes = 0;
  std::vector<ValueDescription> inputs;
  std::vector<ValueDescription> outputs;
  std::vector<ValueDescription> states;
  /// Those of onnxc_model_info.
  std::vector<std::pair<std::string, std::string>> properties;
};

/// Whether the file is a library of any kind, and so no model. Throws UserError if it cannot be opened.
bool is_library(const std::string& path);

/// Reads a shared or static artifact as data, so it may be stripped, untrusted or for another architecture.
/// Throws UserError that does not name the path.
ArtifactDescription describe_artifact(const std::string& path);

/// The format that docs/commands.md describes.
std::string to_json(const ArtifactDescription& artifact);

}  // namespace onnxc::driver
