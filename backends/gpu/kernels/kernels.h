#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "backends/backend.h"

// The kernel of each node, which all GPUs share.

namespace onnxc::backends::gpu {

enum class Dialect : uint8_t {
  opencl,  ///< OpenCL C 1.2.
  cuda,    ///< CUDA C that includes no header. Tensor cores need sm_80 or later.
};

struct KernelOptions {
  Dialect dialect = Dialect::opencl;
  /// f16 or bf16 if --precision asks for it, and whether --keep-fp32 exempts an ONNX node of some name.
  ElementType precision = ElementType::f32;
  std::function<bool(const std::string&)> keeps_precision;
  /// Whether products of narrow floats are scheduled for tensor cores. OpenCL emulates them, which only serves tests.
  bool tensor_cores = false;
  /// Blocks that give nearly every multiprocessor something to do. An A100 has 108, and an H100 132.
  double wanted_blocks = 90;
};

/// Why there is no GPU kernel for a node that the pipeline left, if there is none.
std::optional<std::string> obstacle_to_device(const ir::Node& node);
/// Whether the node's operands are laid out for the GPU, so that it must not be left to the CPU. It has no obstacle.
bool needs_device(const ir::Node& node);

/// The distinct kernels of one module. They take what runtime::device::Call describes, in blocks of `threads_per_block`
/// threads along x. All their shared memory is static, and they must be compiled without fast-math.
class KernelSet {
 public:
  explicit KernelSet(KernelOptions options) : options_(std::move(options)) {}

  /// The launch's `kernel` is a place in kernels(). Nodes that need the same code share one.
  KernelLaunch add(const ir::Node& node);
  /// Their names, such as "gpu_matmul_3", differ from those of the CPU's kernels.
  [[nodiscard]] const std::vector<KernelInfo>& kernels() const { return kernels_; }

  /// A whole program that holds these kernels, or all.
  [[nodiscard]] std::string source(std::span<const int64_t> kernels) const;
  [[nodiscard]] std::string source() const;
  /// Bytes that decide every source.
  [[nodiscard]] std::string fingerprint() const { return source(); }

 private:
  KernelOptions options_;
  std::vector<KernelInfo> kernels_;
  /// The text of each kernel from its parameters on.
  std::vector<std::string> texts_;
  std::unordered_map<std::string, int64_t> by_text_;
};

}  // namespace onnxc::backends::gpu
