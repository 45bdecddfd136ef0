#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/function.h"
#include "passes/pipeline/portable_passes.h"

namespace onnxc::backends {

/// How to run one node. Its kernel is a hidden C function:
///
///     int32_t kernel(void* const* buffers, const int64_t* scalars, int64_t first_task, int64_t end_task,
///                    void* scratch);
///
/// `buffers` are the node's operands and then its results. They need only their elements' alignment, are not accessed
/// outside their bounds, and no result overlaps an operand. Tasks are independent and take about equal time; neighbours
/// share data. The kernel returns 0, or k + 1 for `failures[k]`. A scatter in place is the exception: its result is its
/// first operand. A kernel on a device takes what runtime::device::Call describes.
struct KernelLaunch {
  int64_t kernel = 0;
  bool on_device = false;
  std::vector<Dim> scalars;
  /// May be zero. Like all sizes here, it may depend on thread_count().
  Dim tasks;
  /// On a device, in place of tasks: the blocks along x, y and z. Any may be zero.
  std::array<Dim, 3> blocks{1, 1, 1};
  /// For each thread, aligned to 64 bytes. On a device, for the whole launch.
  Dim scratch_bytes;
  /// A rough count of the CPU cycles that all tasks take on one core.
  Dim cycles;
  /// Floating-point operations, for contractions and attention; else 0.
  Dim flops;
  std::vector<std::string> failures;
  /// On the CPU, a second round of tasks, numbered from `tasks` on, which start when all those have ended.
  Dim closing_tasks;
  Dim closing_cycles;
  /// So many such rounds follow each other, each with `closing_tasks` further numbers.
  Dim closing_rounds = 1;
  /// Memory that the tasks of all rounds have in common, aligned to 64 bytes. It follows the results in `buffers`.
  Dim common_bytes;
  /// On a device, launches that follow this one, with the same buffers. Scratch memory lasts from one to the next if
  /// they ask for as much. A run chooses among kernels by giving the others no blocks.
  std::vector<KernelLaunch> further;
};

/// The symbol that holds the number of threads of the session. No model can give a dimension this name.
inline Dim thread_count() { return Dim::symbol("", {1, 1 << 16}); }

struct KernelInfo {
  /// A C identifier, such as "matmul_3". The symbol is this after the prefix given to emit().
  std::string name;
  /// "matmul", "conv", "attention", "compute" and so on.
  std::string kind;
  /// A kernel on a device has the symbol `name`, without a prefix.
  bool on_device = false;
  int64_t threads_per_block = 0;
  /// What a launch must provide beyond the kernel's static arrays.
  int64_t shared_bytes = 0;
};

/// `source` is that of the device's kernels.
enum class CodeForm : uint8_t { object, llvm_ir, assembly, source };

/// All or some of a device's kernels in one form that its driver loads.
struct DeviceImage {
  /// "sm_90" for a cubin, "compute_90" for PTX, "source" for OpenCL C.
  std::string architecture;
  std::string bytes;
};

/// Where a node runs.
struct Placement {
  std::string function;
  std::string kind;
  /// The ONNX nodes that it computes.
  std::vector<std::string> nodes;
  bool on_device = false;
  /// Why it is on the CPU.
  std::string reason;
};

/// What the artifact needs of the machine that loads it.
struct Machine {
  std::string triple;
  /// As LLVM names it, with "native" resolved.
  std::string cpu;
  /// The instruction set extensions that the kernels may use, as LLVM names them: "avx2", "fma", "avx512f".
  std::vector<std::string> features;
  /// "cuda" or "opencl", which names a file in backends/runtime/device; empty if the CPU does everything.
  std::string device;
  /// The device that the artifact opens unless it is told another.
  int64_t device_id = 0;
};

/// Turns nodes into code. One object serves one compile, whose modules share their kernels.
class Backend {
 public:
  virtual ~Backend() = default;

  /// The machine that it compiles for, with all that kernels may use.
  [[nodiscard]] virtual const Machine& machine() const = 0;
  /// The same without the extensions that the kernels so far have no use for. The artifact demands only these.
  [[nodiscard]] virtual Machine needed_machine() const { return machine(); }

  /// The passes to run on an imported module: the portable ones, `precision`, and lowering().
  [[nodiscard]] passes::Pipeline pipeline(const passes::Pipeline& precision = {}) const {
    passes::Pipeline all = passes::portable_passes();
    for (const passes::Pipeline& more : {precision, lowering()}) all.insert(all.end(), more.begin(), more.end());
    return all;
  }
  /// The stages from lower to fuse, which passes/pipeline/stages.h defines. They leave the module an initializer.
  [[nodiscard]] virtual passes::Pipeline lowering() const = 0;

  /// Decides which nodes run on the device. It is called for each module, after the pipeline and before add_kernel().
  virtual std::vector<Placement> place(const ir::Module& /*module*/) { return {}; }

  /// Nodes that need the same code share a kernel.
  virtual KernelLaunch add_kernel(const ir::Node& node) = 0;
  /// One kernel for two scatters in place that follow each other, if there is one. It takes the buffers of the first,
  /// and then those of the second.
  virtual std::optional<KernelLaunch> add_joint_kernel(const ir::Node& /*first*/, const ir::Node& /*second*/) {
    return std::nullopt;
  }
  [[nodiscard]] virtual std::vector<KernelInfo> kernels() const = 0;

  /// The code of all kernels, compiled on up to `jobs` threads: ELF objects, or one text.
  [[nodiscard]] virtual std::vector<std::string> emit(CodeForm form, const std::string& symbol_prefix,
                                                      int jobs) const = 0;
  [[nodiscard]] virtual std::vector<DeviceImage> emit_for_device(int /*jobs*/) const { return {}; }

  /// Bytes that, with machine(), decide all that emit() and emit_for_device() give. Empty if they must not be cached.
  [[nodiscard]] virtual std::string fingerprint() const { return {}; }
};

}  // namespace onnxc::backends
