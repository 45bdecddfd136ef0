#pragma once

#include <functional>

#include "compiler/frontend/model.h"

namespace onnxc::frontend {

/// Marks each node with the class that `class_of` gives its name, so that find_repeats() never takes nodes of different
/// classes for each other. Class 0 is that of nodes without a mark.
void set_apart(Model& model, const std::function<int64_t(const std::string&)>& class_of);

/// Stands for the class. It is empty for 0.
std::string_view class_mark(const Node& node);

}  // namespace onnxc::frontend
