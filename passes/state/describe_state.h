#pragma once

#include <utility>
#include <vector>

#include "compiler/ir/module.h"
#include "passes/state/retained_tensor.h"

namespace onnxc::passes {

struct StateRequest {
  /// The inputs just before the state that the caller does not feed.
  int64_t loaded_inputs = 0;
  int64_t capacity = 0;
  /// For each state, the type to store it in, if that is not the model's.
  std::vector<std::optional<ElementType>> elements;
};

struct StateDescription {
  std::vector<RetainedTensor> states;
  /// Each a state and one of its axes, which does not grow and whose size no input gives.
  std::vector<std::pair<int64_t, int64_t>> unsized_axes;
};

/// Works out how the state of an imported module starts, grows and is stored. Throws UserError if an output cannot be
/// the next value of its input.
StateDescription describe_state(const ir::Module& module, const StateRequest& request);

}  // namespace onnxc::passes
