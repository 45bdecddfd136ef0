#include "backends/cpu/target/rounding_costs.h"

#include <algorithm>

#include "compiler/ir/rounded_blocks.h"
#include "passes/analysis/open_sizes.h"
#include "passes/lower/packed_forms.h"

namespace onnxc::backends::cpu {
namespace {

using passes::typical;

// In cycles, measured on Zen 5.

/// To round a vector of a row, and beside that for each of its runs and blocks.
constexpr double vector_cycles = 2.5;
constexpr double run_cycles = 1;
constexpr double block_cycles = 6;
/// To turn a vector of a block's sums into floats.
constexpr double flush_cycles = 1;
/// A smaller gain is not worth any error.
constexpr double least_saving = 200;

/// Attention rounds each key and value once for a head, and each weight and sum of both products. With fewer queries or
/// shorter sums, or with integers that are less of a gain, that costs what the products save.
constexpr double fewest_queries = 24;
constexpr double shortest_sum = 24;
constexpr double least_rate_ratio = 1.2;

double rate_of(ElementType operands, const CpuTarget& target) {
  return target.microkernel_for(operands).products_per_lane;
}

}  // namespace

bool can_round(const CpuTarget& target) {
  return target.precision.operands != ElementType::f32 &&
         std::ranges::count(target.microkernels, target.precision.operands, &Microkernel::left) > 0;
}

RoundingCycles rounding_cycles(const ProductSize& size, const CpuTarget& target) {
  const ElementType operands = target.precision.operands;
  const int64_t panel = passes::choose_panel(size.columns, target.facts().panels);
  const double vectors = typical(ceil_div(size.columns, panel) * (panel / target.lanes));
  const auto terms = static_cast<double>(size.taps * size.depth);
  const double runs = typical(size.taps * ceil_div(size.depth, target.lanes));
  const double plain = size.rows * vectors * terms / rate_of(ElementType::f32, target);
  const double narrow_weights =
      vectors * static_cast<double>(target.lanes) * terms * sizeof(int16_t) * target.cycles_per_byte;
  if (operands == ElementType::bf16) {
    // The weights are narrow either way, and a few rows wait for them.
    const double rounded = size.rows * (vectors * terms / rate_of(operands, target) + runs * vector_cycles);
    return {size.matrices * std::max(plain, narrow_weights),
            size.matrices * std::max(rounded, narrow_weights) + least_saving};
  }
  const int64_t block = ir::rounded_format(panel, size.taps * size.depth).block;
  const double blocks = typical(ceil_div(size.taps * size.depth, block));
  const double of_block = static_cast<double>(block) / rate_of(operands, target) + flush_cycles;
  const double rounded = size.rows * (blocks * (vectors * of_block + block_cycles) + runs * vector_cycles +
                                      static_cast<double>(size.taps) * run_cycles);
  return {size.matrices * (plain + (size.is_narrow ? 1 : 2) * narrow_weights),
          size.matrices * (rounded + narrow_weights) + least_saving};
}

bool rounds_attention(const ir::Node& node, const CpuTarget& target) {
  const auto& op = *node.as<ir::FusedAttention>();
  return target.precision.operands == ElementType::i16 && !target.precision.exempts(node) &&
         rate_of(ElementType::i16, target) >= least_rate_ratio * rate_of(ElementType::f32, target) &&
         op.depth.is_constant() && op.depth.value() <= ir::rounding::longest_block &&
         std::min(typical(op.depth), typical(op.keys)) >= shortest_sum && typical(op.shape.end()[-2]) >= fewest_queries;
}

}  // namespace onnxc::backends::cpu
