#pragma once

#include "backends/gpu/kernels/kernels.h"
#include "backends/kernel/routine.h"

namespace onnxc::backends::gpu {

/// The calls in a routine that the printer answers itself. Any other is of a function in the prelude.
inline constexpr std::string_view thread_index_call = "thread_index";
inline constexpr std::string_view block_index_call = "block_index";
inline constexpr std::string_view shared_memory_call = "shared_memory";

struct KernelShape {
  /// Operands and the result.
  int64_t buffers = 0;
  int64_t threads = 0;
  int64_t shared_bytes = 0;
};

/// The text of a kernel from its parameters on. `routine` comes from a kernel::Frame, whose tables of buffers and
/// scalars become parameters. Vectors become scalars, but for loads and stores that are provably aligned. A failure is
/// recorded, and the thread goes on, since others may wait for it at a barrier.
std::string print_kernel(const kernel::Routine& routine, const KernelLaunch& launch, const KernelShape& shape,
                         Dialect dialect);

/// All in which the dialects differ. It defines KERNEL(threads), which goes before a kernel's name.
std::string_view prelude(Dialect dialect);

}  // namespace onnxc::backends::gpu
