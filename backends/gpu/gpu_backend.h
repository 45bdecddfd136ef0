#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "passes/precision/precision_options.h"

namespace onnxc::backends::gpu {

struct GpuOptions {
  /// "cuda" or "opencl".
  std::string device;
  int64_t device_id = 0;
  /// From --backend-option.
  std::map<std::string, std::string> options;
  /// Whether tensor work may go to the CPU.
  bool fallback = true;
  passes::PrecisionOptions precision;
  /// Of the host, as make_cpu_backend() takes them.
  std::string triple;
  std::string cpu = "native";
};

/// Throws UsageError for an option that is not known or has a wrong value. Needs neither a device nor its driver.
std::unique_ptr<Backend> make_gpu_backend(const GpuOptions& options);

struct DeviceInfo {
  /// "cuda" or "opencl". With the id, it makes a target such as cuda:0.
  std::string backend;
  int64_t id = 0;
  std::string name;
  /// "sm_90", or the version of OpenCL.
  std::string architecture;
  int64_t memory_bytes = 0;
};

/// The accelerators of this machine. A driver that is missing or fails adds none.
std::vector<DeviceInfo> list_devices();

}  // namespace onnxc::backends::gpu
