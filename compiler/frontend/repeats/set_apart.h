#pragma once

#include <functional>

#include "compiler/frontend/model.h"

namespace onnxc::frontend {

/// Marks the nodes whose names `chosen` accepts, so that find_repeats() never takes one for a node that is not marked.
void set_apart(Model& model, const std::function<bool(const std::string&)>& chosen);

bool is_set_apart(const Node& node);

}  // namespace onnxc::frontend
