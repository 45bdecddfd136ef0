#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compiler/ir/module.h"

namespace onnxc::passes {

struct Stage;

struct Pass {
  /// As --disable-pass spells it, such as "fold-batch-norm". A pipeline may hold one pass several times.
  std::string name;
  /// Returns whether anything changed.
  std::function<bool(ir::Module&)> run;
  /// Code cannot be generated without it, so it cannot be disabled.
  bool required = false;
  /// Set for the last pass of a stage. See stages.h.
  const Stage* ends = nullptr;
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

/// The same without the initializer, which is for the interpreter. That is faster on the operations as they are.
inline std::function<bool(ir::Module&)> on_run_time_functions(std::function<bool(ir::Function&)> pass) {
  return on_each_function([pass = std::move(pass)](ir::Function& function) {
    return &function != function.module().initializer && pass(function);
  });
}

}  // namespace onnxc::passes
