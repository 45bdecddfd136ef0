#pragma once

#include <unordered_map>

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// Which values of a function are fixed at compile time: constants, weight parameters, and the results of statically
/// shaped work on only those. Control nodes and nodes that mention a symbol are never fixed.
/// Answers are remembered by node, so an object may serve during one rewrite(), new nodes included, but not after it.
class FixedValues {
 public:
  /// Looks at the nodes in order, so that later questions need no deep recursion.
  explicit FixedValues(const ir::Function& function);

  bool contains(ir::Value value);

 private:
  std::unordered_map<const ir::Node*, bool> fixed_;
};

}  // namespace onnxc::passes
