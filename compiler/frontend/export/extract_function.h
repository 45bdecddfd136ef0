#pragma once

#include <string>

#include "compiler/frontend/model.h"

namespace onnxc::frontend {

/// The function called `name` as a model of its own. The weights, attributes and tensor names are those of its first
/// call, whose other arguments become the inputs. Throws UserError if there is no such call outside of subgraphs, or if
/// the types at that call can be neither inferred nor found in the file.
Model extract_function(Model model, const std::string& name);

}  // namespace onnxc::frontend
