#pragma once

#include "compiler/symbolic/dim.h"

namespace onnxc::backends::cpu {

/// Whether backends/cpu/kernels/leaderboards.h can keep so many places. Each takes two registers, and five instructions
/// for every vector that is offered.
inline bool fits_leaderboard(const Dim& places) {
  constexpr int64_t most_places = 8;
  return places.is_constant() && places.value() <= most_places;
}

}  // namespace onnxc::backends::cpu
