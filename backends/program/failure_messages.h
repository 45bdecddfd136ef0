#pragma once

#include <string>
#include <vector>

#include "backends/program/schedule.h"

namespace onnxc::backends {

/// `cause`, after the ONNX nodes that it comes from.
std::string failure_message(const ir::Origins& origins, std::string_view cause);

/// runtime::Program's messages and call paths, in containers.
struct FailureMessages {
  struct CallPath {
    uint32_t function = 0;
    uint32_t first_message = 0;
    std::vector<uint32_t> callees;
  };

  explicit FailureMessages(const Schedule& schedule);

  std::vector<std::string> messages;
  /// The entry's is the first.
  std::vector<CallPath> paths;
  /// For each function, the first message of the first path that leads to it.
  std::vector<uint32_t> first_messages;
};

}  // namespace onnxc::backends
