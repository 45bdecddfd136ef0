#pragma once

#include "backends/backend.h"
#include "backends/cpu/target/microkernel_table.h"
#include "backends/cpu/target/product_precision.h"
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
  /// The rows of the table that it can run, in the table's order.
  std::vector<Microkernel> microkernels;
  /// As in TargetFacts.
  bool prefer_size = false;
  ProductPrecision precision;

  /// Whether kernels may use an extension, such as "avx2", "avxvnni" or "dotprod".
  [[nodiscard]] bool has(std::string_view feature) const;
  /// For register tiles whose left operand is f32, f64, i16, what facts() allows for integers, or bf16 if it has that.
  [[nodiscard]] const Microkernel& microkernel_for(ElementType left) const;
  /// The same for a single row, which cannot fill a square.
  [[nodiscard]] const Microkernel& microkernel_for_row(ElementType left) const;
  /// For block-quantized weights of so many bits, where activations may be rounded. It is that of floats if rounding
  /// gains nothing.
  [[nodiscard]] const Microkernel& microkernel_for_blocks(int64_t bits) const;
  /// The most rows that a register tile of `panel` columns can have.
  [[nodiscard]] int64_t tile_rows(const Microkernel& microkernel, int64_t panel) const;
  [[nodiscard]] passes::TargetFacts facts() const;
};

/// Takes the arguments of make_cpu_backend.
CpuTarget describe_cpu(const std::string& triple, const std::string& cpu);

}  // namespace onnxc::backends::cpu
