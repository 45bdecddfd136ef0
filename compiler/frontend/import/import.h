#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "compiler/frontend/model.h"
#include "compiler/ir/module.h"

namespace onnxc::frontend {

struct ImportOptions {
  /// The shapes of inputs, by input name. A named dimension that they give one size has it in every input.
  std::map<std::string, std::vector<int64_t>> shapes;
  /// The sizes of dimensions, by the names that the inputs give them.
  std::map<std::string, int64_t> dims;
  /// The sizes to tune for, by the same names. Those of dimensions that are pinned or absent have no effect.
  std::map<std::string, int64_t> typical_dims;

  /// For a dimension that is renamed.
  void share_typical_size(const std::string& name, const std::string& new_name) {
    if (typical_dims.contains(name)) typical_dims.emplace(new_name, typical_dims.at(name));
  }
};

using Warn = std::function<void(const std::string&)>;

/// Whether the name ties this dimension to others of that name. Placeholders do not.
bool is_named(const Dimension& dimension);

/// Translates a model to IR. Throws UserError that names the node at fault, or lists every unsupported operator, or
/// says which pin does not fit the inputs.
std::unique_ptr<ir::Module> import_model(const Model& model, const ImportOptions& options = {}, const Warn& warn = {});

}  // namespace onnxc::frontend
