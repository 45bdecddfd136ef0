#pragma once

#include "compiler/frontend/model.h"

namespace onnxc::frontend {

/// Establishes the invariants of Model: sorts nodes, and renames the values of subgraphs that reuse a name. Throws
/// UserError for undefined or twice defined values, cycles, recursion, and nesting beyond the limits.
void make_well_formed(Model& model);

}  // namespace onnxc::frontend
