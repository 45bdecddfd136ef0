#pragma once

#include <utility>

#include "compiler/frontend/model.h"

namespace onnxc::frontend {

/// A value that a session keeps, and the output of the graph that is its next value.
struct StatePair {
  /// An input of the graph. Until split_init_ops() has made it one, also an initializer or a result of an init
  /// operation.
  std::string input;
  std::string output;
  /// The output of the init operations that it starts as.
  std::optional<int64_t> first_value;
};

/// The `named` pairs, and with `by_convention` those that exporters' names show. Throws UserError for a name that the
/// graph lacks or that is in two pairs, and if the conventions find nothing.
std::vector<StatePair> find_state_pairs(const Graph& graph, bool by_convention,
                                        const std::vector<std::pair<std::string, std::string>>& named,
                                        const std::vector<std::string>& init_ops);

/// Has attention operators whose cache is state treat it as ONNX Runtime does when past and present are one buffer:
/// what lies beyond the valid positions is not cleared.
void share_cache_buffers(Graph& graph, const std::vector<StatePair>& pairs);

/// Puts the inputs and outputs of `pairs` after all others, in the order of the pairs.
void move_state_last(Graph& graph, const std::vector<StatePair>& pairs);

}  // namespace onnxc::frontend
