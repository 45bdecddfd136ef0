#pragma once

#include <functional>
#include <string>

namespace onnxc::backends {

/// Runs `write` on a new thread, and returns what it wrote to `path`, which must not exist yet. That is a named pipe
/// unless the file system has none. For a regular file LLVM takes over the process's signal handlers, to remove it in a
/// crash, and ends the process if the disk is full. An exception from `write` is thrown again.
std::string capture_output(const std::string& path, const std::function<void()>& write);

}  // namespace onnxc::backends
