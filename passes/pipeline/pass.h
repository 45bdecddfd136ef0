#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compiler/ir/module.h"

namespace onnxc::passes {

struct Pass {
  /// As --disable-pass spells it, such as "fold-batch-norm". A pipeline may hold one pass several times.
  std::string name;
  /// Returns whether anything changed.
  std::function<bool(ir::Module&)> run;
  /// Code cannot be generated without it, so it cannot be disabled.
  bool required = false;
};

using Pipeline = std::vector<Pass>;

/// Runs `pass` on each function of a module, callees first.
inline std::function<bool(ir::Module&)> on_each_function(std::function<bool(ir::Function&)> pass) {
  return [pass = std::move(pass)](ir::Module& module) {
    bool changed = false;
    for (ir::Function* function : module.functions()) changed |= pass(*function);
    return changed;
  };
}

}  // namespace onnxc::passes
