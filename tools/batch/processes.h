#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace onnxc::driver {

struct ProcessLimits {
  int64_t at_once = 1;
  /// For each process; 0 for no limit. Memory is what it holds of its own, so mapped files do not count.
  double seconds = 0;
  int64_t memory_bytes = 0;
};

struct ProcessResult {
  enum class End : uint8_t { exited, signalled, timed_out, out_of_memory };
  End end = End::exited;
  /// The exit status, or the signal.
  int code = 0;
  /// What it printed, and what its task replied.
  std::string messages;
  std::string reply;
  double seconds = 0;
};

/// Runs in a process of its own, and gives the exit status. It must not throw.
using Task = std::function<int(int64_t index, std::string& reply)>;

/// Runs tasks 0 to `count` - 1, each in a forked process that dies with this one. The caller must have no other
/// threads. Gives 0, or the signal, such as SIGINT, that asked it to stop; `on_end` has then not been told of every
/// task.
int run_processes(int64_t count, const ProcessLimits& limits, const Task& task,
                  const std::function<void(int64_t index, const ProcessResult&)>& on_end);

}  // namespace onnxc::driver
