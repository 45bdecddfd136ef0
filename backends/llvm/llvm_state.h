#pragma once

#include <mutex>
#include <shared_mutex>

/// LLVM keeps its options and its list of targets in globals. Code generation only reads them, but every run of LLD
/// resets the options and registers all targets. So any use of LLVM holds one of these locks, the first of which also
/// sets LLVM up. A thread that holds one must not ask for another.
namespace onnxc::backends {

/// Any number of threads may hold this at once.
[[nodiscard]] std::shared_lock<std::shared_mutex> lock_llvm_for_reading();

/// Waits only for the readers that have already started.
[[nodiscard]] std::unique_lock<std::shared_mutex> lock_llvm_for_writing();

}  // namespace onnxc::backends
