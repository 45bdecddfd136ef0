#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/target/cpu_target.h"

namespace onnxc::backends::cpu {

/// Neighbours along the axis before the last that are computed together, since they reduce over windows that overlap,
/// as in a depthwise convolution or a pool. That axis is the width if channels are last. In these formulas, its index
/// is the first neighbour's.
struct Neighbours {
  /// A step of the reduction that moves along that axis, which is unrolled.
  struct Step {
    size_t neighbour;
    ir::Expr term;
  };

  /// A select between a run along the last axis and a constant, whose condition is the same throughout the run.
  struct PaddedRead {
    ir::Expr choice;
    size_t first_reader;
  };

  std::vector<ir::Expr> elements;
  /// For each neighbour, its nest of reductions.
  std::vector<ir::Expr> windows;
  /// The other reductions of that nest, which are loops around the steps.
  std::vector<ir::Expr> outer_reductions;
  /// In the order of their inputs, so that each of those soon leaves its register.
  std::vector<Step> steps;
  /// All have the same constant.
  std::vector<PaddedRead> padded_reads;
  /// Whether the axis may have room for only some of the neighbours, because all that moves along it is a padded read.
  bool takes_any_extent = false;
  /// Lanes along the last axis.
  int64_t width = 0;
};

/// `loops` are the simplest ones.
std::optional<Neighbours> find_neighbours(const ir::Compute& loops, const CpuTarget& target);

}  // namespace onnxc::backends::cpu
