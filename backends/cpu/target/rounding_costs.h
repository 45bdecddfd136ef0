#pragma once

#include "backends/cpu/target/cpu_target.h"

// Where rounding the operands of a product, as CpuTarget::precision allows, is faster than float32.

namespace onnxc::backends::cpu {

/// Products of `rows` rows with one matrix each. A row is made of `taps` runs of `depth` floats.
struct ProductSize {
  double matrices = 1;
  double rows = 1;
  int64_t taps = 1;
  int64_t depth = 1;
  int64_t columns = 1;
  /// Whether the weights have 16 bits already.
  bool is_narrow = false;
};

/// Whether the CPU has a microkernel for what the user allows.
bool can_round(const CpuTarget& target);

struct RoundingCycles {
  double plain = 0;
  double rounded = 0;
};
RoundingCycles rounding_cycles(const ProductSize& size, const CpuTarget& target);

/// For a FusedAttention: whether both products of its form for many queries run on 16-bit integers.
bool rounds_attention(const ir::Node& node, const CpuTarget& target);

}  // namespace onnxc::backends::cpu
