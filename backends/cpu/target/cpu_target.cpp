#include "backends/cpu/target/cpu_target.h"

#include <algorithm>

#include "backends/llvm/machine.h"

namespace onnxc::backends::cpu {
namespace {

/// Each row of a tile takes a general register for its pointer, and x86-64 has no more to spare.
constexpr int64_t most_tile_rows = 8;

}  // namespace

bool CpuTarget::has(std::string_view feature) const { return std::ranges::count(machine.features, feature) > 0; }

int64_t CpuTarget::tile_rows(int64_t panel, bool pairs) const {
  // Besides the sums, registers hold a row of the panel, one element of the left operand, and any products that are
  // added by an instruction of their own.
  const int64_t vectors = panel / lanes;
  const int64_t products = pairs ? 2 : has("fma") || has("neon") ? 0 : 1;
  return std::min((registers - vectors - 1 - products) / vectors, most_tile_rows);
}

passes::TargetFacts CpuTarget::facts() const {
  const auto panels =
      registers >= 32 ? std::vector{3 * lanes, 4 * lanes, 2 * lanes, lanes} : std::vector{2 * lanes, 3 * lanes, lanes};
  return {lanes, panels, true, integer_left, cache_bytes, cycles_per_byte};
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
