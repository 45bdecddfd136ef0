#pragma once

#include <string>
#include <vector>

#include "compiler/ir/module.h"
#include "passes/state/retained_tensor.h"

namespace onnxc::backends {

/// One lowered module of an artifact. The module's inputs are those that the caller feeds, then the first results of
/// the init operations, then the state, and last the state's buffers.
struct Variant {
  const ir::Module* module = nullptr;
  /// Of a specialization.
  std::string name;
  int64_t loaded_inputs = 0;
  std::vector<passes::RetainedTensor> states;
};

}  // namespace onnxc::backends
