#pragma once

#include "backends/cpu/target/cpu_target.h"
#include "backends/kernel/frame.h"

namespace onnxc::backends::cpu {

/// Each takes the forms of its operation that has_sampling_kernel() accepts.
void generate_resample(kernel::Frame& frame, const CpuTarget& target);
void generate_sample_points(kernel::Frame& frame, const CpuTarget& target);

}  // namespace onnxc::backends::cpu
