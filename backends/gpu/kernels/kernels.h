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

/// With `small`, whatever follows from sizes and indices alone has 32 bits. See index_bound.h for when that is right.
enum class Indices : uint8_t { exact, small };

struct Method;

struct KernelOptions {
  Dialect dialect = Dialect::opencl;
  /// f16 or bf16 if --precision asks for it, and whether --keep-fp32 exempts an ONNX node of some name.
  ElementType precision = ElementType::f32;
  std::function<bool(const std::string&)> keeps_precision;
  /// Whether products of narrow floats are scheduled for tensor cores. OpenCL emulates them, which only serves tests.
  bool tensor_cores = false;
  /// Blocks that give nearly every multiprocessor something to do. An A100 has 108, and an H100 132.
  double wanted_blocks = 90;

  /// Every NVIDIA GPU whose tensor cores the kernels use has cp.async too.
  [[nodiscard]] bool copies_asynchronously() const { return dialect == Dialect::cuda && tensor_cores; }
  /// Whether a block can read what another has written in the same launch, which OpenCL 1.2 does not promise.
  [[nodiscard]] bool blocks_can_meet() const { return dialect == Dialect::cuda; }
  /// The shared memory that a block may take.
  [[nodiscard]] int64_t shared_budget() const;
  /// The type to which the user lets `node` round the factors of its products, if there are tensor cores for it.
  [[nodiscard]] ElementType precision_of(const ir::Node& node) const;
};

/// Why there is no GPU kernel for a node that the pipeline left, if there is none.
std::optional<std::string> obstacle_to_device(const ir::Node& node);
/// Whether the node's operands are laid out for the GPU, so that it must not be left to the CPU. It has no obstacle.
bool needs_device(const ir::Node& node);

/// The distinct kernels of one module. They take what runtime::device::Call describes, in blocks of `threads_per_block`
/// threads along x. They must be compiled without fast-math.
class KernelSet {
 public:
  explicit KernelSet(KernelOptions options) : options_(std::move(options)) {}

  /// The launch's `kernel` is a place in kernels(). Nodes that need the same code share one.
  /// Where sizes are open, it comes with further launches, among which each run chooses.
  KernelLaunch add(const ir::Node& node);
  /// As Backend::add_joint_kernel.
  std::optional<KernelLaunch> add_joint(const ir::Node& first, const ir::Node& second);
  /// Their names, such as "gpu_matmul_3", differ from those of the CPU's kernels.
  [[nodiscard]] const std::vector<KernelInfo>& kernels() const { return kernels_; }

  /// A whole program that holds these kernels, or all.
  [[nodiscard]] std::string source(std::span<const int64_t> kernels) const;
  [[nodiscard]] std::string source() const;
  /// Bytes that decide every source.
  [[nodiscard]] std::string fingerprint() const { return source(); }

 private:
  struct Draft;

  KernelLaunch add(const ir::Node& node, const std::vector<Method>& methods);
  /// Appends the launches of `drafts`, which have blocks in the runs in which `chosen` is 1.
  void print(const std::vector<Draft>& drafts, Indices indices, const Dim& chosen, std::vector<KernelLaunch>& launches);

  KernelOptions options_;
  std::vector<KernelInfo> kernels_;
  /// The text of each kernel from its parameters on.
  std::vector<std::string> texts_;
  std::unordered_map<std::string, int64_t> by_text_;
};

}  // namespace onnxc::backends::gpu
