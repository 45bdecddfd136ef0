#pragma once

#include "backends/cpu/kernels/microkernel.h"

namespace onnxc::backends::cpu {

/// Writes the kernel for a PackedConv whose weights are in Winograd's form, and fills in its launch.
void generate_winograd_conv(kernel::Frame& frame, const CpuTarget& target, Microkernels& microkernels);

}  // namespace onnxc::backends::cpu
