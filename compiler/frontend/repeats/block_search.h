#pragma once

#include <cstdint>
#include <vector>

#include "compiler/frontend/repeats/dataflow.h"
#include "compiler/frontend/repeats/sequence.h"

namespace onnxc::frontend {

/// Ranges of a Sequence that have the same labels and the same wiring.
struct Repeat {
  int32_t length = 0;
  /// In increasing order.
  std::vector<int32_t> starts;
};

/// Chooses repeats that are worth outlining and do not overlap, the best first. In a function's body the bar is higher,
/// because what repeats within a layer, such as its three projections, runs fastest when it is optimized together.
std::vector<Repeat> search_blocks(const Dataflow& flow, const Sequence& sequence, bool in_function);

}  // namespace onnxc::frontend
