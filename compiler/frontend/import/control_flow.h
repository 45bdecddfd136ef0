#pragma once

#include "compiler/frontend/import/importer.h"

namespace onnxc::frontend {

/// Translates the node at `position`, which holds graphs, and defines its outputs. Returns the next position.
size_t import_control_flow(Importer& importer, Scope& scope, ops::Op& op, const Graph& graph, size_t position);

}  // namespace onnxc::frontend
