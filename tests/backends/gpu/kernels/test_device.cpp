#include "tests/backends/gpu/kernels/test_device.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <map>

#include "backends/gpu/cuda/nvrtc.h"
#include "compiler/support/error.h"
#include "tests/backends/runtime/ptx/executor.h"

namespace onnxc::test {
namespace {

using backends::gpu::KernelSet;

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cl_int (*)(Handle)>;

void check(cl_int status) {
  if (status != CL_SUCCESS) bug("OpenCL gave error {}", status);
}

cl_device_id first_device() {
  cl_platform_id platform = nullptr;
  cl_device_id device = nullptr;
  check(clGetPlatformIDs(1, &platform, nullptr));
  check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr));
  return device;
}

class OpenClDevice final : public TestDevice {
 public:
  explicit OpenClDevice(const std::string& source) {
    const char* text = source.c_str();
    program_.reset(clCreateProgramWithSource(context_.get(), 1, &text, nullptr, nullptr));
    if (clBuildProgram(program_.get(), 1, &device_, "-cl-std=CL1.2 -w", nullptr, nullptr) == CL_SUCCESS) return;
    std::string log(1 << 16, '\0');
    clGetProgramBuildInfo(program_.get(), device_, CL_PROGRAM_BUILD_LOG, log.size(), log.data(), nullptr);
    bug("{}", log.c_str());
  }

  void run(const Call& call) override {
    const Owned<cl_kernel> kernel(clCreateKernel(program_.get(), call.kernel.name.c_str(), nullptr), clReleaseKernel);
    cl_uint place = 0;
    const auto pass = [&]<class T>(const T& value) { check(clSetKernelArg(kernel.get(), place++, sizeof(T), &value)); };
    std::map<std::byte*, Owned<cl_mem>> copies;
    for (const std::span<std::byte> buffer : call.buffers) {
      if (!buffer.empty() && !copies.contains(buffer.data())) {
        copies.try_emplace(buffer.data(),
                           clCreateBuffer(context_.get(), CL_MEM_COPY_HOST_PTR, buffer.size(), buffer.data(), nullptr),
                           clReleaseMemObject);
      }
      pass(buffer.empty() ? nullptr : copies.at(buffer.data()).get());
      pass(int64_t{0});
    }
    for (const int64_t scalar : call.scalars) pass(scalar);
    pass(int32_t{1});
    const size_t threads = call.kernel.threads_per_block;
    const size_t all = threads * call.blocks;
    check(clEnqueueNDRangeKernel(queue_.get(), kernel.get(), 1, nullptr, &all, &threads, 0, nullptr, nullptr));
    for (const std::span<std::byte> buffer : std::span(call.buffers).last(3)) {
      if (buffer.empty()) continue;
      check(clEnqueueReadBuffer(queue_.get(), copies.at(buffer.data()).get(), CL_TRUE, 0, buffer.size(), buffer.data(),
                                0, nullptr, nullptr));
    }
  }

 private:
  cl_device_id device_ = first_device();
  Owned<cl_context> context_{clCreateContext(nullptr, 1, &device_, nullptr, nullptr, nullptr), clReleaseContext};
  Owned<cl_command_queue> queue_{clCreateCommandQueue(context_.get(), device_, 0, nullptr), clReleaseCommandQueue};
  Owned<cl_program> program_{nullptr, clReleaseProgram};
};

/// Compiles a kernel when it is first launched, since a run uses few of those that open sizes get.
class PtxDevice final : public TestDevice {
 public:
  explicit PtxDevice(const KernelSet& kernels) : kernels_(kernels) {}

  void run(const Call& call) override {
    const int64_t number = &call.kernel - kernels_.kernels().data();
    auto module = modules_.find(number);
    if (module == modules_.end())
      module = modules_.try_emplace(number, nvrtc_.ptx_of(kernels_.source({&number, 1}), 80)).first;
    ptx::Memory memory;
    std::vector<int64_t> arguments;
    for (const std::span<std::byte> buffer : call.buffers) {
      memory.add(buffer);
      arguments.push_back(reinterpret_cast<int64_t>(buffer.data()));
    }
    arguments.insert(arguments.end(), call.scalars.begin(), call.scalars.end());
    // The first failure, and no table of changes.
    arguments.insert(arguments.end(), {1, 0});
    const ptx::Grid grid{{static_cast<uint32_t>(call.blocks), 1, 1},
                         {static_cast<uint32_t>(call.kernel.threads_per_block), 1, 1},
                         call.kernel.shared_bytes};
    module->second.launch(call.kernel.name, grid, arguments, memory);
  }

 private:
  const KernelSet& kernels_;
  backends::gpu::Nvrtc nvrtc_ = backends::gpu::Nvrtc::require();
  std::map<int64_t, ptx::Module> modules_;
};

}  // namespace

std::unique_ptr<TestDevice> load_kernels(const KernelSet& kernels, backends::gpu::Dialect dialect) {
  if (dialect == backends::gpu::Dialect::cuda) return std::make_unique<PtxDevice>(kernels);
  return std::make_unique<OpenClDevice>(kernels.source());
}

}  // namespace onnxc::test
