#pragma once

#include <cstdint>

namespace onnxc::passes {

/// What lowering needs to know about the device.
struct TargetFacts {
  /// f32 elements in a vector register.
  int64_t lanes = 8;
  /// Columns of packed weights, in vectors, that the contraction kernel takes at once.
  int64_t panel_vectors = 2;
};

}  // namespace onnxc::passes
