#pragma once

#include <cstdint>
#include <vector>

#include "compiler/frontend/repeats/sequence.h"
#include "compiler/frontend/repeats/suffix_array.h"

namespace onnxc::frontend {

/// A call takes the place of a node, so a block of two would save next to nothing.
inline constexpr int32_t min_period = 3;
/// The fewest operations of a block whose instances are not side by side. Shorter matches are mostly chance.
inline constexpr int32_t min_scattered_length = 5;

/// A range of a Sequence whose labels occur more than once. Nothing is known yet about its wiring.
struct Candidate {
  int32_t start = 0;
  int32_t length = 0;
  /// Whether it is the period of a run of instances that lie side by side.
  bool periodic = false;
};

/// The distinct repeats in the part of `sequence` that starts at `offset` and that `suffixes` was built from, each
/// with its edges at the best cuts.
std::vector<Candidate> find_candidates(const Sequence& sequence, const SuffixArray& suffixes, int32_t offset);

}  // namespace onnxc::frontend
