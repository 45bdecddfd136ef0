#pragma once

#include "backends/gpu/kernels/kernels.h"
#include "backends/gpu/settings.h"

namespace onnxc::backends::gpu {

/// Cubins for each architecture, and the PTX of the oldest, which the driver can compile for any later GPU.
std::vector<DeviceImage> compile_for_cuda(const KernelSet& kernels, const Settings& settings, int jobs);

}  // namespace onnxc::backends::gpu
