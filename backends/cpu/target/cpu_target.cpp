#include "backends/cpu/target/cpu_target.h"

#include <algorithm>

#include "backends/llvm/machine.h"
#include "compiler/support/error.h"

namespace onnxc::backends::cpu {
namespace {

/// Each row of a tile takes a general register for its pointer, and x86-64 has no more to spare.
constexpr int64_t most_tile_rows = 8;

bool fits(const Microkernel& microkernel, const CpuTarget& target) {
  // Single rows go to the dot products.
  if (microkernel.multiplies_squares && !target.has("dotprod")) return false;
  return (target.has(microkernel.needs) || target.machine.triple.starts_with(microkernel.needs)) &&
         (microkernel.lanes == 0 || microkernel.lanes == target.lanes);
}

template <class Predicate>
const Microkernel& first_with_tiles(const CpuTarget& target, const Predicate& takes) {
  for (const Microkernel& microkernel : target.microkernels) {
    if (!microkernel.widths.empty() && takes(microkernel.left)) return microkernel;
  }
  bug("the CPU {} has no microkernel for the operands of a product", target.machine.cpu);
}

std::vector<passes::Panel> panels_of(const Microkernel& microkernel, int64_t lanes) {
  std::vector<passes::Panel> panels;
  for (const auto& [vectors, cost] : microkernel.widths) panels.push_back({vectors * lanes, cost});
  return panels;
}

}  // namespace

bool CpuTarget::has(std::string_view feature) const { return std::ranges::count(machine.features, feature) > 0; }

const Microkernel& CpuTarget::microkernel_for(ElementType left) const {
  return first_with_tiles(*this, [&](ElementType taken) { return taken == left; });
}

const Microkernel& CpuTarget::microkernel_for_row(ElementType left) const {
  const auto found = std::ranges::find_if(microkernels, [&](const Microkernel& row) {
    return !row.widths.empty() && row.left == left && !row.multiplies_squares;
  });
  ONNXC_ASSERT(found != microkernels.end());
  return *found;
}

const Microkernel& CpuTarget::microkernel_for_blocks(int64_t bits) const {
  const auto found = std::ranges::find_if(microkernels, [&](const Microkernel& row) { return row.block_bits >= bits; });
  return found != microkernels.end() ? *found : microkernel_for(ElementType::f32);
}

int64_t CpuTarget::tile_rows(const Microkernel& microkernel, int64_t panel) const {
  // Besides the sums, registers hold a row of the panel and one element of the left operand.
  const int64_t vectors = panel / microkernel.columns_in(lanes);
  return std::min((registers - vectors - 1 - microkernel.spare_registers) / vectors, most_tile_rows);
}

passes::TargetFacts CpuTarget::facts() const {
  const Microkernel& floats = microkernel_for(ElementType::f32);
  const Microkernel& integers = first_with_tiles(*this, [](ElementType left) { return !is_float(left); });
  const bool has_byte_tiles = std::ranges::any_of(
      microkernels, [](const Microkernel& row) { return !row.widths.empty() && row.left == ElementType::u8; });
  return {{.panels = panels_of(floats, lanes), .integer_panels = panels_of(integers, lanes), .reads_blocks = true},
          lanes,
          integers.left,
          integers.left == ElementType::i16 && has_byte_tiles,
          floats.products_per_lane,
          integers.products_per_lane,
          cache_bytes,
          cycles_per_byte,
          prefer_size};
}

CpuTarget describe_cpu(const std::string& triple, const std::string& cpu) {
  CpuTarget target{describe_machine(triple, cpu)};
  if (target.has("avx512f") && target.has("avx512vl")) {
    target.lanes = 16;
    target.registers = 32;
    target.cache_bytes = 1 << 20;
  } else if (target.has("avx")) {
    target.lanes = 8;
  } else if (target.has("neon")) {
    target.registers = 32;
  } else if (target.has(wasm_simd)) {
    // Of the 16 of x86-64, an engine keeps one for itself.
    target.registers = 15;
  }
  for (const Microkernel& microkernel : microkernel_table()) {
    if (fits(microkernel, target)) target.microkernels.push_back(microkernel);
  }
  return target;
}

}  // namespace onnxc::backends::cpu
