#pragma once

#include <string>
#include <vector>

#include "backends/gpu/gpu_backend.h"

namespace onnxc::driver {

using backends::gpu::DeviceInfo;

/// This machine's CPU, and then its accelerators.
std::vector<DeviceInfo> list_devices();

/// The format that docs/commands.md describes.
std::string to_json(const std::vector<DeviceInfo>& devices);

}  // namespace onnxc::driver
