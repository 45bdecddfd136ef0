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

/// What follows the name of a tied axis, to make it one of its own: for an axis that grows, and for a cache that is
/// filled once.
inline constexpr const char* growing_suffix = "_so_far";
inline constexpr const char* cached_suffix = "_cached";

/// A state, and one of its axes.
using StateAxis = std::pair<int64_t, int64_t>;

struct StateDescription {
  std::vector<RetainedTensor> states;
  /// Those that do not grow, and whose size no input gives.
  std::vector<StateAxis> unsized_axes;
  /// Those that need a size of their own, and have the name of another's.
  std::vector<StateAxis> tied_axes;
  /// Those that are declared open, though they start at one size and the model accepts no other.
  std::vector<StateAxis> fixed_axes;
};

/// Works out how the state of an imported module starts, grows and is stored. Throws UserError if an output cannot be
/// the next value of its input.
StateDescription describe_state(const ir::Module& module, const StateRequest& request);

}  // namespace onnxc::passes
