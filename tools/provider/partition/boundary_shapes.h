#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "compiler/ir/module.h"
#include "tools/provider/partition/partitioner.h"

/// The shapes of the values between clusters. The host infers little of them, and code for inputs whose sizes are not
/// known to be equal must broadcast at run time, which is slow.
namespace onnxc::provider {

using Types = std::unordered_map<std::string, frontend::DeclaredType>;

/// Those of the inputs and the inner values.
Types declared_types(const frontend::Graph& graph);

/// Gives the outputs of `cluster` the shapes that they have in `module`, which was imported from it.
void learn_shapes(const frontend::Graph& cluster, const ir::Module& module, Types& types);

/// Completes the shapes of the clusters' inputs, supposing that a node of the host's keeps the shape of its first
/// input, as most custom operators do. Each run must check that.
void guess_shapes(const frontend::Graph& graph, std::vector<ClusterModel>& clusters);

}  // namespace onnxc::provider
