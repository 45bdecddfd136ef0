#pragma once

#include "backends/cpu/target/cpu_target.h"
#include "backends/kernel/frame.h"

namespace onnxc::backends::cpu {

/// Loads that jump along the last axis and are contiguous along another. They are read in squares of registers, which
/// are then transposed, rather than an element at a time.
struct CrossLoads {
  /// Their last axis may be several short ones joined.
  ir::Compute loops;
  int64_t axis = 0;
  /// Of a square.
  int64_t side = 0;
  std::vector<ir::Expr> loads;
};

/// `loops` are the simplest ones.
std::optional<CrossLoads> find_cross_loads(const ir::Compute& loops, const CpuTarget& target);

/// Requires that both axes have room for a square. Adds its tasks to the launch times `used`, which is 0 or 1.
void generate_in_squares(kernel::Frame& frame, const CrossLoads& cross, const Dim& used);

}  // namespace onnxc::backends::cpu
