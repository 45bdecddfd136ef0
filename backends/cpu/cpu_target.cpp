#include "backends/cpu/cpu_target.h"

#include <algorithm>

#include "backends/llvm/machine.h"

namespace onnxc::backends::cpu {
namespace {

/// Each row of a tile takes a general register for its pointer, and x86-64 has no more to spare.
constexpr int64_t most_tile_rows = 8;

}  // namespace

bool CpuTarget::has(std::string_view feature) const { return std::ranges::count(machine.features, feature) > 0; }

int64_t CpuTarget::tile_rows(int64_t panel) const {
  // Besides the sums, registers hold a row of the panel, one element of the left operand, and without FMA a product.
  const int64_t vectors = panel / lanes;
  return std::min((registers - vectors - (has("fma") || has("neon") ? 1 : 2)) / vectors, most_tile_rows);
}

passes::TargetFacts CpuTarget::facts() const {
  if (registers >= 32) return {lanes, {3 * lanes, 4 * lanes, 2 * lanes, lanes}, true, integer_left};
  return {lanes, {2 * lanes, 3 * lanes, lanes}, true, integer_left};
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
  }
  if (target.has("avx512vnni") || (target.has("avxvnni") && target.lanes == 8)) target.integer_left = ElementType::u8;
  if (target.has("dotprod")) target.integer_left = ElementType::i8;
  return target;
}

}  // namespace onnxc::backends::cpu
