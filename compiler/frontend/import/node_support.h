#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "compiler/frontend/model.h"

namespace onnxc::frontend {

/// What the caller knows of the model around a node. Only the opsets are required.
struct NodeContext {
  std::vector<Opset> opsets;
  /// The types of the node's inputs and outputs, and of what its subgraphs capture. Any may be left out, or lack its
  /// shape or its element type.
  std::vector<ValueInfo> types;
  /// Those of the values that are constant. Some operators need one, such as for their axes.
  std::vector<Initializer> constants;
  /// The functions that the node may call.
  std::vector<Function> functions;
};

struct NodeSupport {
  enum class Verdict : uint8_t {
    supported,
    unsupported,
    /// The operator is implemented, and the rest depends on a type or a rank that was not given.
    undecided
  };

  Verdict verdict = Verdict::supported;
  /// Empty if the node is supported.
  std::string reason;
};

/// Whether the node can be imported by itself, which this tries. One that is unsupported for want of a constant or a
/// size may still compile in a graph that computes it. Threads may call this at once.
NodeSupport node_support(const Node& node, const NodeContext& context);

}  // namespace onnxc::frontend
