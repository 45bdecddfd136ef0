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
  /// In place of the device that such code was compiled for.
  std::optional<int64_t> device_id;
};

/// Throws UsageError for a value that is wrong.
SessionOptions read_session_options(const Host& host, const OrtSessionOptions* options);

}  // namespace onnxc::provider
