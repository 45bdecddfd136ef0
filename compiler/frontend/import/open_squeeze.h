#pragma once

#include "compiler/frontend/import/importer.h"

namespace onnxc::frontend {

/// Whether this is a Squeeze without axes whose rank only the run can tell.
bool is_open_squeeze(const Node& node, ops::Op& op);
/// Translates it, and the nodes that its rank matters to, for each rank. Returns the next position.
size_t import_open_squeeze(Importer& importer, Scope& scope, const Graph& graph, size_t position);

}  // namespace onnxc::frontend
