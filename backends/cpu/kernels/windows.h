#pragma once

#include "backends/cpu/kernels/neighbours.h"
#include "backends/kernel/frame.h"

namespace onnxc::backends::cpu {

/// Requires that the axis has room for all neighbours, unless they take any extent. Adds its tasks to the launch times
/// `used`, which is 0 or 1.
void generate_neighbours(kernel::Frame& frame, const CpuTarget& target, const ir::Compute& loops,
                         const Neighbours& neighbours, const Dim& used);

}  // namespace onnxc::backends::cpu
