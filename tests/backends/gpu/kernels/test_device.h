#pragma once

#include <memory>
#include <span>

#include "backends/gpu/kernels/kernels.h"

namespace onnxc::test {

/// Runs single kernels on host memory. Unlike in an artifact, each buffer is an allocation of its own, so a tool that
/// watches the kernel sees every access out of bounds.
class TestDevice {
 public:
  struct Call {
    /// One of the set's.
    const backends::KernelInfo& kernel;
    int64_t blocks = 0;
    /// With the scratch memory and the failure word. Those that start at one address are one buffer.
    std::vector<std::span<std::byte>> buffers;
    std::vector<int64_t> scalars;
  };

  virtual ~TestDevice() = default;
  /// Failures are numbered from 1.
  virtual void run(const Call& call) = 0;
};

/// OpenCL C goes to the first OpenCL device. CUDA C goes through NVRTC to the interpreter of PTX, which throws
/// on a race or a bad access. `kernels` must outlast the device.
std::unique_ptr<TestDevice> load_kernels(const backends::gpu::KernelSet& kernels, backends::gpu::Dialect dialect);

}  // namespace onnxc::test
