#pragma once

#include <functional>

namespace onnxc::cli {

/// Runs the whole program, and turns whatever goes wrong in it, crashes included, into a message and an exit status.
int exit_status_of(const std::function<void()>& program);

}  // namespace onnxc::cli
