#pragma once

#include <cstdint>
#include <vector>

namespace onnxc::passes {

/// What lowering needs to know about the device.
struct TargetFacts {
  /// f32 elements in a vector register.
  int64_t lanes = 8;
  /// The widths of packed weights that the contraction kernel takes, fastest first.
  std::vector<int64_t> panels{16, 24, 8};
};

}  // namespace onnxc::passes
