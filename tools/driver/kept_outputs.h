#pragma once

#include "compiler/frontend/model.h"
#include "tools/driver/compile.h"

namespace onnxc::driver {

/// Leaves the outputs that --outputs names and those that are retained state, and the nodes that they need. All inputs
/// stay. Throws UserError for a name that is no output.
void keep_outputs(frontend::Graph& graph, const CompileOptions& options);

}  // namespace onnxc::driver
