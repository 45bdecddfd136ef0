#include "tests/backends/gpu/kernels/test_device.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>

#include <cstdlib>
#include <fstream>
#include <map>

#include "compiler/support/error.h"
#include "compiler/support/temporary_folder.h"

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

class CudaOnHost final : public TestDevice {
 public:
  explicit CudaOnHost(const KernelSet& kernels) {
    std::string source = kernels.source();
    for (const backends::KernelInfo& kernel : kernels.kernels()) source += fmt::format("EXPORT({})\n", kernel.name);
    std::ofstream(folder_ / "kernels.cpp") << source;
    const std::string command = fmt::format(
        "cd '{}' && '{}' -std=c++17 -w -shared -fPIC -ffp-contract=off -U_FORTIFY_SOURCE -include '{}' kernels.cpp "
        "-fsanitize=alignment,shift,signed-integer-overflow,integer-divide-by-zero,float-cast-overflow "
        "-fsanitize-undefined-trap-on-error -o kernels.so",
        folder_.path(), ONNXC_CXX_COMPILER, ONNXC_CUDA_ON_HOST);
    if (std::system(command.c_str()) != 0) bug("this failed: {}", command);
    library_.reset(dlopen((folder_ / "kernels.so").c_str(), RTLD_NOW));
    if (!library_) bug("{}", dlerror());
  }

  void run(const Call& call) override {
    std::vector<int64_t> arguments;
    for (const std::span<std::byte> buffer : call.buffers)
      arguments.push_back(reinterpret_cast<int64_t>(buffer.data()));
    arguments.insert(arguments.end(), call.scalars.begin(), call.scalars.end());
    arguments.push_back(1);
    void* launch = dlsym(library_.get(), ("launch_" + call.kernel.name).c_str());
    reinterpret_cast<void (*)(const int64_t*, unsigned, unsigned)>(launch)(arguments.data(), call.blocks,
                                                                           call.kernel.threads_per_block);
  }

 private:
  TemporaryFolder folder_;
  std::unique_ptr<void, int (*)(void*)> library_{nullptr, dlclose};
};

}  // namespace

std::unique_ptr<TestDevice> load_kernels(const KernelSet& kernels, backends::gpu::Dialect dialect) {
  if (dialect == backends::gpu::Dialect::cuda) return std::make_unique<CudaOnHost>(kernels);
  return std::make_unique<OpenClDevice>(kernels.source());
}

}  // namespace onnxc::test
