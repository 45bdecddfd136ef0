#pragma once

#include <string>

#include "compiler/frontend/model.h"

namespace onnxc::frontend {

/// The main graph in Graphviz's language, with each call as one box. Constants are left out.
std::string to_dot(const Model& model);

}  // namespace onnxc::frontend
