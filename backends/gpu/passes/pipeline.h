#pragma once

#include "backends/gpu/kernels/kernels.h"

namespace onnxc::backends::gpu {

/// What follows the portable passes and those for precision.
passes::Pipeline gpu_lowering(const KernelOptions& options);

}  // namespace onnxc::backends::gpu
