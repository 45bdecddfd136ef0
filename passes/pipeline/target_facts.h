#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/support/element_type.h"

// All that passes know of a target. The defaults are for tests.

namespace onnxc::passes {

/// A width that a contraction kernel takes its right operand in.
struct Panel {
  int64_t columns = 0;
  /// The time for each column, relative to the fastest width.
  double cost = 1;
};

/// The forms in which a target's contraction kernels take their operands.
struct PackingFacts {
  /// For products of floats, and of integers; the fastest first.
  std::vector<Panel> panels{{16, 1}, {24, 1.04}, {8, 1.5}};
  std::vector<Panel> integer_panels = panels;
  /// Whether the kernels take the result of PackBlocks.
  bool reads_blocks = false;
};

/// Adds what it takes to weigh work against traffic, on a target of vector registers and caches.
struct TargetFacts : PackingFacts {
  /// f32 elements in a vector register.
  int64_t lanes = 8;
  /// The left operand of its integer products: i16, u8 or i8. Nothing if it has none.
  std::optional<ElementType> integer_left;
  /// Whether it is faster with u8 on the left instead, which it takes only against i8 weights within 64 of zero.
  bool prefers_seven_bit_weights = false;
  /// Those that one lane adds up in a cycle, of floats and of such integers.
  double products_per_lane = 2;
  double integer_products_per_lane = 2.6;
  /// The second-level cache of one core.
  int64_t cache_bytes = 512 << 10;
  /// What it costs to write a byte to the next cache and read it again.
  double cycles_per_byte = 0.1;
  /// The user would rather have a small artifact than the last of the speed.
  bool prefer_size = false;
};

}  // namespace onnxc::passes
