#include "backends/cpu/target/used_extensions.h"

#include <algorithm>
#include <array>

namespace onnxc::backends::cpu {
namespace {

/// Kernels reach these only through the intrinsics in the table of microkernels. LLVM uses the others wherever it
/// likes.
constexpr auto product_extensions =
    std::to_array<std::string_view>({"avxvnni", "avx512vnni", "avx512bf16", "dotprod", "i8mm", "bf16"});

}  // namespace

void UsedExtensions::add(const kernel::Block& block) {
  for (const kernel::Instruction& instruction : block) {
    if (instruction.op == kernel::Op::call_intrinsic) intrinsics_.insert(instruction.name);
    for (const kernel::Block& inner : instruction.blocks) add(inner);
  }
}

Machine UsedExtensions::machine_for(const CpuTarget& target) const {
  Machine machine = target.machine;
  std::erase_if(machine.features, [&](const std::string& feature) {
    const auto uses_it = [&](const Microkernel& row) {
      return row.needs == feature && intrinsics_.contains(row.intrinsic);
    };
    return std::ranges::count(product_extensions, feature) > 0 && std::ranges::none_of(target.microkernels, uses_it);
  });
  return machine;
}

}  // namespace onnxc::backends::cpu
