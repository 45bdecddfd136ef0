#pragma once

#include "backends/cpu/kernels/sliding_window.h"
#include "backends/cpu/target/cpu_target.h"
#include "backends/kernel/frame.h"

namespace onnxc::backends::cpu {

/// `sliding` was found in `loops`.
void generate_with_line_buffers(kernel::Frame& frame, const CpuTarget& target, const ir::Compute& loops,
                                const SlidingWindow& sliding);

}  // namespace onnxc::backends::cpu
