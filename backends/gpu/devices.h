#pragma once

#include "backends/gpu/gpu_backend.h"

namespace onnxc::backends::gpu {

/// The part of list_devices() that has the back end "cuda".
std::vector<DeviceInfo> list_cuda_devices();

}  // namespace onnxc::backends::gpu
