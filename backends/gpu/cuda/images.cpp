#include "backends/gpu/cuda/images.h"

#include <algorithm>

#include "backends/gpu/cuda/nvrtc.h"
#include "backends/runtime/device/cuda_api.h"
#include "compiler/support/error.h"
#include "compiler/support/parallel.h"

namespace onnxc::backends::gpu {
namespace {

/// Source in one program: enough to pay for starting NVRTC, and little enough to spread over threads.
/// It does not depend on the number of threads, so that neither does the artifact.
constexpr size_t bytes_per_part = 48 << 10;

std::string transfer_kernel() {
  namespace cuda = runtime::cuda;
  static_assert(cuda::transfer_bytes_per_thread == 16);
  return fmt::format(R"(
extern "C" __global__ __launch_bounds__({1}) void {0}(char* target, const char* source, long bytes, int, const long* changes) {{
  if (blockIdx.x >= changes[0]) return;
  target += changes[1];
  source += changes[2];
  bytes += changes[3];
  const long start = blockIdx.x * {1}L * 16, own = start + threadIdx.x * 16;
  if (((long)target | (long)source) % 16 == 0) {{
    if (own + 16 <= bytes) *(int4*)(target + own) = *(const int4*)(source + own);
    const long rest = bytes / 16 * 16 + threadIdx.x;
    if (blockIdx.x == 0 && rest < bytes) target[rest] = source[rest];
  }} else {{
    for (long at = start + threadIdx.x; at < min(start + {1} * 16, bytes); at += {1}) target[at] = source[at];
  }}
}}
)",
                     cuda::transfer_kernel_name, cuda::transfer_threads);
}

std::vector<std::string> divide(const KernelSet& kernels) {
  const size_t prelude_bytes = kernels.source({}).size();
  std::vector<std::string> parts;
  std::vector<int64_t> members;
  size_t bytes = 0;
  for (int64_t k = 0; k < std::ssize(kernels.kernels()); ++k) {
    members.push_back(k);
    bytes += kernels.source({&k, 1}).size() - prelude_bytes;
    if (bytes < bytes_per_part && k + 1 < std::ssize(kernels.kernels())) continue;
    parts.push_back(kernels.source(members));
    members.clear();
    bytes = 0;
  }
  if (!parts.empty()) parts.back() += transfer_kernel();
  return parts;
}

void refuse_spills(const KernelSet& kernels, const Nvrtc::Output& output, int architecture) {
  for (const KernelInfo& kernel : kernels.kernels()) {
    const bool is_hot = kernel.kind == "matmul" || kernel.kind == "conv" || kernel.kind == "attention";
    if (is_hot && std::ranges::find(output.spilling, kernel.name) != output.spilling.end()) {
      fail("{} spills registers on sm_{}, which forbid_spills does not allow", kernel.name, architecture);
    }
  }
}

}  // namespace

std::vector<DeviceImage> compile_for_cuda(const KernelSet& kernels, const Settings& settings, int jobs) {
  const Nvrtc nvrtc = Nvrtc::require();
  for (const int architecture : settings.architectures) nvrtc.check_architecture(architecture);
  const std::vector<std::string> parts = divide(kernels);
  const size_t cubins = parts.size() * settings.architectures.size();
  std::vector<DeviceImage> images(cubins + parts.size());
  parallel_for(static_cast<int64_t>(cubins), jobs, [&](size_t k) {
    const int architecture = settings.architectures[k / parts.size()];
    Nvrtc::Output output = nvrtc.compile(parts[k % parts.size()], architecture);
    if (settings.forbid_spills) refuse_spills(kernels, output, architecture);
    images[k] = {fmt::format("sm_{}", architecture), std::move(output.cubin)};
    if (k < parts.size()) images[cubins + k] = {fmt::format("compute_{}", architecture), std::move(output.ptx)};
  });
  return images;
}

}  // namespace onnxc::backends::gpu
