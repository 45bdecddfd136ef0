#pragma once

#include <exception>

#include "compiler/frontend/model.h"

namespace onnxc::frontend {

/// Ends an import whose forks need the model that untangled() gives: too many of them are open at once, or one is still
/// open at the end of an outlined block.
struct TangledForks : std::exception {};

/// The same model, in which a value whose rank may depend on the run lives as briefly as it can. Outlined blocks that
/// may fork are inlined, variadic operators become chains, and each node that may fork waits until no other can go.
Model untangled(Model model);

}  // namespace onnxc::frontend
