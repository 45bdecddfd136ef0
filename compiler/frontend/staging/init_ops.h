#pragma once

#include "compiler/frontend/staging/state_pairs.h"

namespace onnxc::frontend {

/// What runs once, when a model is loaded.
struct InitOps {
  /// It has no inputs.
  Model model;
  /// How many of its outputs, from the first on, the rest of the model takes as its last inputs that are not state.
  int64_t inputs = 0;
};

/// The nodes that have these names, or failing that an output of the name. Throws UserError if there is none.
std::vector<const Node*> find_init_ops(const Graph& graph, const std::vector<std::string>& names);

/// Takes the named nodes and all that they depend on out of `model`, which gets their results as inputs. Makes an input
/// of each of `pairs` that has a first value. Gives nothing if there is nothing to run at load. Throws UserError for a
/// node that depends on an input.
std::optional<InitOps> split_init_ops(Model& model, const std::vector<std::string>& names,
                                      std::vector<StatePair>& pairs);

}  // namespace onnxc::frontend
