#pragma once

#include "compiler/frontend/model.h"
#include "tools/provider/messages.h"
#include "tools/provider/plugin/host_values.h"

namespace onnxc::provider {

/// Describes one of the host's graphs as messages.h says. What it captures from outer graphs, and initializers that a
/// caller may override, become inputs. The nodes are not sorted. The weights are not copied, and last as long as
/// `graph`.
frontend::Model describe_graph(const Host& host, const OrtGraph* graph, const Setup& setup);

/// Whether the node that holds this subgraph, with all that is in it, has only operators that the compiler knows.
bool is_parent_supported(const Host& host, const OrtGraph* subgraph, const Setup& setup);

}  // namespace onnxc::provider
