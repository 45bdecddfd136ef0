#pragma once

#include "backends/gpu/kernels/kernels.h"
#include "backends/kernel/routine.h"

namespace onnxc::backends::gpu {

/// The calls in a routine that the printer answers itself. Any other is of a function in the prelude.
inline constexpr std::string_view thread_index_call = "thread_index";
inline constexpr std::string_view block_index_call = "block_index";
inline constexpr std::string_view shared_memory_call = "shared_memory";
/// (value, limit) gives the value, which is known to lie between 0 and the limit.
inline constexpr std::string_view at_most_call = "at_most";
inline constexpr std::string_view barrier_call = "sync_shared";

/// CUDA allows no larger static arrays. A kernel that needs more takes all of it from the launch.
inline constexpr int64_t most_static_shared_bytes = 48 << 10;

struct KernelShape {
  /// Operands and the result.
  int64_t buffers = 0;
  int64_t threads = 0;
  int64_t shared_bytes = 0;

  [[nodiscard]] int64_t dynamic_shared_bytes(Dialect dialect) const {
    return dialect == Dialect::cuda && shared_bytes > most_static_shared_bytes ? shared_bytes : 0;
  }
};

/// The text of a kernel from its parameters on. `routine` comes from a kernel::Frame, whose tables of buffers and
/// scalars become parameters. Vectors become scalars, but for loads and stores that are provably aligned. A failure is
/// recorded, and the thread goes on, since others may wait for it at a barrier.
std::string print_kernel(const kernel::Routine& routine, const KernelLaunch& launch, const KernelShape& shape,
                         Dialect dialect, Indices indices);

/// All in which the dialects differ. It defines KERNEL(threads), which goes before a kernel's name.
std::string_view prelude(Dialect dialect);

}  // namespace onnxc::backends::gpu
