#pragma once

#include "backends/cpu/target/cpu_target.h"
#include "backends/kernel/frame.h"

namespace onnxc::backends::cpu {

/// Neighbours along the axis before the last that are computed together, since they reduce over windows that overlap,
/// as in a depthwise convolution or a pool. In these formulas, the index of that axis is the first neighbour's.
struct Neighbours {
  /// A step of the innermost reduction.
  struct Step {
    size_t neighbour;
    ir::Expr term;
  };

  std::vector<ir::Expr> elements;
  /// For each neighbour, its nest of reductions.
  std::vector<ir::Expr> windows;
  /// In the order of their inputs, so that each of those soon leaves its register.
  std::vector<Step> steps;
  /// Lanes along the last axis.
  int64_t width = 0;
};

/// `loops` are the simplest ones.
std::optional<Neighbours> find_neighbours(const ir::Compute& loops, const CpuTarget& target);

/// Requires that the axis has room for all neighbours. Adds its tasks to the launch times `used`, which is 0 or 1.
void generate_neighbours(kernel::Frame& frame, const CpuTarget& target, const ir::Compute& loops,
                         const Neighbours& neighbours, const Dim& used);

}  // namespace onnxc::backends::cpu
