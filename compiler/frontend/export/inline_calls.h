#pragma once

#include <functional>

#include "compiler/frontend/model.h"

namespace onnxc::frontend {

/// Replaces the main graph's calls to the functions that `chosen` accepts by their bodies, again and again, and drops
/// the functions that nothing calls any more. Nodes that a call recorded get their names back.
/// A function that is written in another version of a domain than the model stays, as its nodes could change meaning.
void inline_calls(Model& model, const std::function<bool(const Function&)>& chosen);

/// The same for every function.
void inline_calls(Model& model);

}  // namespace onnxc::frontend
