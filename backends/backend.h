#pragma once

#include <string>
#include <vector>

#include "compiler/ir/function.h"
#include "passes/pass.h"

namespace onnxc::backends {

/// How to run one node. Its kernel is a hidden C function:
///
///     int32_t kernel(void* const* buffers, const int64_t* scalars, int64_t first_task, int64_t end_task, void*
///     scratch);
///
/// `buffers` are the node's operands and then its results. They need only their elements' alignment, are not accessed
/// outside their bounds, and no result overlaps an operand. Tasks are independent and take about equal time; neighbours
/// share data. The kernel returns 0, or k + 1 for `failures[k]`.
struct KernelLaunch {
  int64_t kernel = 0;
  std::vector<Dim> scalars;
  /// May be zero. Like all sizes here, it may depend on thread_count().
  Dim tasks;
  /// For each thread, aligned to 64 bytes.
  Dim scratch_bytes;
  /// A rough count of the CPU cycles that all tasks take on one core.
  Dim cycles;
  /// Floating-point operations, for contractions and attention; else 0.
  Dim flops;
  std::vector<std::string> failures;
};

/// The symbol that holds the number of threads of the session. No model can give a dimension this name.
inline Dim thread_count() { return Dim::symbol("", {1, 1 << 16}); }

struct KernelInfo {
  /// A C identifier, such as "matmul_3". The symbol is this after the prefix given to emit().
  std::string name;
  /// "matmul", "conv", "attention", "compute" and so on.
  std::string kind;
};

enum class CodeForm : uint8_t { object, llvm_ir, assembly };

/// What the artifact needs of the machine that loads it.
struct Machine {
  std::string triple;
  /// As LLVM names it, with "native" resolved.
  std::string cpu;
  /// The instruction set extensions that the kernels may use, as LLVM names them: "avx2", "fma", "avx512f".
  std::vector<std::string> features;
};

/// Turns the nodes of one module into code. One object serves one compile.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual const Machine& machine() const = 0;

  /// The passes to run on an imported module. After them, the module has an initializer, and the entry and its callees
  /// hold only Parameter, Constant, Reshape (an alias of its operand), control nodes, and nodes for add_kernel().
  [[nodiscard]] virtual passes::Pipeline pipeline() const = 0;

  /// Nodes that need the same code share a kernel.
  virtual KernelLaunch add_kernel(const ir::Node& node) = 0;
  [[nodiscard]] virtual std::vector<KernelInfo> kernels() const = 0;

  /// The code of all kernels, compiled on up to `jobs` threads: ELF objects, or one text.
  [[nodiscard]] virtual std::vector<std::string> emit(CodeForm form, const std::string& symbol_prefix,
                                                      int jobs) const = 0;
};

}  // namespace onnxc::backends
