#pragma once

#include "backends/backend.h"
#include "passes/pipeline/target_facts.h"

namespace onnxc::backends::cpu {

/// What the generators need to know about a CPU. Any values give right results.
struct CpuTarget {
  Machine machine;
  /// f32 elements in a vector register.
  int64_t lanes = 4;
  int64_t registers = 16;
  /// The second-level cache of one core.
  int64_t cache_bytes = 512 << 10;
  /// For a round trip through the next cache; measured on Zen 3.
  double cycles_per_byte = 0.1;
  /// What integer products take on the left: bytes where an instruction sums their products exactly.
  ElementType integer_left = ElementType::i16;

  /// Whether kernels may use an extension, such as "avx2", "avxvnni" or "dotprod".
  [[nodiscard]] bool has(std::string_view feature) const;
  /// The most rows that a register tile of `panel` columns can have, for floats or for pairs of i16.
  [[nodiscard]] int64_t tile_rows(int64_t panel, bool pairs = false) const;
  [[nodiscard]] passes::TargetFacts facts() const;
};

/// Takes the arguments of make_cpu_backend.
CpuTarget describe_cpu(const std::string& triple, const std::string& cpu);

}  // namespace onnxc::backends::cpu
