#pragma once

#include "backends/gpu/gpu_backend.h"

namespace onnxc::backends::gpu {

/// What the back-end options say. docs/gpu.md describes each.
struct Settings {
  /// For CUDA: 90 for sm_90, in ascending order, and at least one.
  std::vector<int> architectures;
  /// Patterns of node names, as the shell has them.
  std::vector<std::string> on_cpu;
  bool keep_small_clusters = false;
  bool forbid_spills = false;
  bool emulate_tensor_cores = false;
};

/// Throws UsageError.
Settings read_settings(const GpuOptions& options);

}  // namespace onnxc::backends::gpu
