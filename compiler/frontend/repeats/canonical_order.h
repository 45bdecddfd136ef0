#pragma once

#include <vector>

#include "compiler/frontend/repeats/dataflow.h"
#include "compiler/frontend/repeats/neighborhoods.h"

namespace onnxc::frontend {

/// The operations that do not float, in a topological order that follows from structure and not from the file. It aims
/// to make each instance of a block one range, ordered like every other instance: what several blocks read comes before
/// all of them, and a block's side inputs and side outputs lie within it.
std::vector<Id> canonical_order(const Dataflow& flow, const Neighborhoods& neighborhoods);

}  // namespace onnxc::frontend
