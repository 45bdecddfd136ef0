#pragma once

#include "backends/program/schedule.h"

namespace onnxc::backends {

inline constexpr int64_t wasm32_memory_bytes = int64_t{4} << 30;
/// Of each thread. Kernels keep their arrays in scratch memory, so only deeply nested calls use much of it.
inline constexpr int64_t wasm_stack_bytes = 1 << 20;

/// Throws UserError if the general variant cannot run in that memory, even with the least sizes that it takes.
void require_fit_in_wasm32(const Schedule& general);

}  // namespace onnxc::backends
