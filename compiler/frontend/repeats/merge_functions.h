#pragma once

#include "compiler/frontend/model.h"

namespace onnxc::frontend {

/// Keeps the first of each set of functions that differ only in names, and points all calls at it. Returns whether any
/// was dropped.
bool merge_identical_functions(Model& model);

}  // namespace onnxc::frontend
