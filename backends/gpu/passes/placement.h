#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/module.h"

namespace onnxc::backends::gpu {

struct PlacementRules {
  /// Why a node cannot run on the device, if it cannot.
  std::function<std::optional<std::string>(const ir::Node&)> obstacle;
  /// Whether only the device can run it.
  std::function<bool(const ir::Node&)> needs_device;
  /// Whether tensor work may go to the CPU.
  bool fallback = true;
  bool keep_small_clusters = false;
};

struct PlacedNode {
  const ir::Node* node;
  /// Why it runs on the CPU; empty if it runs on the device.
  std::string reason;
};

/// Places each node that needs a kernel, in the entry and its callees. Shape arithmetic stays on the CPU, as does what
/// has an obstacle, and any cluster beside such a node that is too small to pay for its copies. So a model that the
/// device can run whole stays there. Without `fallback`, an obstacle is a UserError.
std::vector<PlacedNode> place_nodes(const ir::Module& module, const PlacementRules& rules);

}  // namespace onnxc::backends::gpu
