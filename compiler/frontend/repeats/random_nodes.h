#pragma once

#include "compiler/frontend/model.h"

namespace onnxc::frontend {

/// Marks the nodes that may draw random numbers, and the calls that lead to one. Their numbers follow from the names of
/// their outputs, so find_repeats() must not let one stand for another.
void mark_random_nodes(Model& model);
void unmark_random_nodes(Model& model);

bool is_marked_random(const Node& node);

}  // namespace onnxc::frontend
