#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/support/element_type.h"

namespace onnxc::passes {

/// What lowering needs to know about the device.
struct TargetFacts {
  /// f32 elements in a vector register.
  int64_t lanes = 8;
  /// The widths of packed weights that the contraction kernel takes, fastest first.
  std::vector<int64_t> panels{16, 24, 8};
  /// Whether that kernel takes the result of PackBlocks.
  bool reads_blocks = false;
  /// The left operand of its integer products: i16, u8 or i8. Nothing if it has none.
  std::optional<ElementType> integer_left;
  /// The second-level cache of one core.
  int64_t cache_bytes = 512 << 10;
  /// What it costs to write a byte to the next cache and read it again.
  double cycles_per_byte = 0.1;
};

}  // namespace onnxc::passes
