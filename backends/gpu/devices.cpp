#include "backends/gpu/devices.h"

#include <array>

#include "backends/gpu/open_api.h"
#include "backends/runtime/device/cuda_api.h"
#include "backends/runtime/device/opencl_api.h"

namespace onnxc::backends::gpu {
namespace {

/// A driver is told of one byte less, so that the text always ends.
using NameBuffer = std::array<char, 1024>;

std::vector<DeviceInfo> list_opencl_devices() {
  namespace cl = runtime::opencl;
  const auto api = open_api<cl::Api>(cl::library_name);
  if (!api) return {};
  std::vector<DeviceInfo> devices;
  cl::for_each_device(*api, [&](cl::Platform, cl::Device device) {
    const auto text = [&](uint32_t key) {
      NameBuffer value{};
      api->clGetDeviceInfo(device, key, value.size() - 1, value.data(), nullptr);
      return std::string(value.data());
    };
    // "OpenCL 3.0", and then whatever the vendor likes.
    const std::string version = text(cl::device_version);
    DeviceInfo info{"opencl", std::ssize(devices), text(cl::device_name),
                    version.substr(0, version.find(' ', version.find(' ') + 1))};
    api->clGetDeviceInfo(device, cl::device_memory_bytes, sizeof info.memory_bytes, &info.memory_bytes, nullptr);
    devices.push_back(std::move(info));
  });
  return devices;
}

}  // namespace

std::vector<DeviceInfo> list_cuda_devices() {
  namespace cuda = runtime::cuda;
  const auto api = open_api<cuda::Api>(cuda::library_name);
  int count = 0;
  if (!api || api->cuInit(0) != cuda::success || api->cuDeviceGetCount(&count) != cuda::success) return {};
  std::vector<DeviceInfo> devices;
  for (int id = 0; id < count; ++id) {
    cuda::Device device = 0;
    if (api->cuDeviceGet(&device, id) != cuda::success) continue;
    NameBuffer name{};
    size_t bytes = 0;
    api->cuDeviceGetName(name.data(), name.size() - 1, device);
    api->cuDeviceTotalMem_v2(&bytes, device);
    devices.push_back({"cuda", id, name.data(), "sm_" + std::to_string(cuda::capability_of(*api, device)),
                       static_cast<int64_t>(bytes)});
  }
  return devices;
}

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> devices = list_cuda_devices();
  for (DeviceInfo& device : list_opencl_devices()) devices.push_back(std::move(device));
  return devices;
}

}  // namespace onnxc::backends::gpu
