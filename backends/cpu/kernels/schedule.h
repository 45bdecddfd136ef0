#pragma once

#include <optional>

#include "backends/cpu/target/cpu_target.h"
#include "passes/analysis/interior.h"

namespace onnxc::backends::cpu {

/// How the loops of a formula run. From the outside in, there are the axes that are spread over tasks, the loops within
/// a task, the axis that vectors run along, and at most one inner axis.
struct Schedule {
  enum class Inner : uint8_t {
    none,
    /// A short last axis, such as the colours of a pixel. Each place has a vector, and the stores interleave them.
    unrolled,
    /// An axis that was moved inwards, because its elements share reductions or cache lines.
    loop,
    /// A few rows whose reductions read the same vectors with other factors, as in a product with a small matrix. Their
    /// totals are a register tile.
    tile,
  };

  /// With its axes in the order of the loops.
  ir::Compute loops;
  /// Of an element in the result.
  Dim position;
  int64_t vector_axis = 0;
  Inner inner = Inner::none;
  /// The rows of a tile that exist, which are fewer at the end of an axis.
  Dim tile_length;

  int64_t task_axes = 0;
  /// Values of the last of those axes in one task.
  Dim group = 1;
  /// Values of the vector axis in one task, or 0 for all.
  int64_t chunk = 0;

  /// Lanes along the vector axis; 1 leaves the vectors to the reductions. With an interior, this is its width.
  int64_t width = 1;
  std::optional<passes::Interior> interior;
  int64_t border_width = 1;

  /// A rough count of the cycles that all tasks take on one core.
  Dim cycles;
};

/// A larger formula has enough independent work in one vector, and would only compile slower with more.
inline constexpr int64_t largest_repeated_formula = 40;

/// `loops` are the simplest ones.
Schedule choose_schedule(const ir::Compute& loops, const CpuTarget& target);

}  // namespace onnxc::backends::cpu
