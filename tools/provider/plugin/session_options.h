#pragma once

#include <optional>

#include "tools/provider/messages.h"
#include "tools/provider/plugin/context_nodes.h"

namespace onnxc::provider {

struct SessionOptions {
  /// For the program to read and check.
  ProviderOptions compile;
  ContextOptions context;
  /// Whether the code in a model's EPContext nodes may run.
  bool loads_contexts = true;
  /// Whether the host keeps its copy of the weights, so that a run can see if they have been replaced.
  bool checks_constants = true;
  /// In place of the device that such code was compiled for.
  std::optional<int64_t> device_id;
};

/// Throws UsageError for a value that is wrong.
SessionOptions read_session_options(const Host& host, const OrtSessionOptions* options);

}  // namespace onnxc::provider
