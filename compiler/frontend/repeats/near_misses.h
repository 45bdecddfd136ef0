#pragma once

#include <vector>

#include "compiler/frontend/repeats/block_search.h"
#include "compiler/frontend/repeats/find_repeats.h"

namespace onnxc::frontend {

/// Looks before and after the instances of `repeat` for ranges that have most of its operations but are not instances.
std::vector<NearMiss> find_near_misses(const Dataflow& flow, const Sequence& sequence, const Repeat& repeat);

}  // namespace onnxc::frontend
