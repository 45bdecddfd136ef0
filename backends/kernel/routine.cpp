#include "backends/kernel/routine.h"

#include <array>

namespace onnxc::kernel {
namespace {

void append(std::string& bytes, int64_t number) { bytes.append(reinterpret_cast<const char*>(&number), sizeof number); }
void append(std::string& bytes, Type type) { append(bytes, type.lanes << 8 | static_cast<int64_t>(type.base)); }

void append(std::string& bytes, const Block& block) {
  append(bytes, std::ssize(block));
  for (const Instruction& instruction : block) {
    append(bytes, int64_t{instruction.result} << 8 | static_cast<int64_t>(instruction.op));
    append(bytes, instruction.type);
    append(bytes, instruction.immediate);
    append(bytes, std::ssize(instruction.operands));
    for (const int32_t operand : instruction.operands) append(bytes, operand);
    for (const int pick : instruction.picks) append(bytes, pick);
    bytes.append(instruction.name).push_back('\0');
    for (const Block& inner : instruction.blocks) append(bytes, inner);
  }
}

}  // namespace

int64_t bytes_of(Base base) {
  constexpr std::array<int64_t, 9> sizes{0, 1, 1, 2, 4, 8, 4, 8, 8};
  return sizes.at(static_cast<size_t>(base));
}

std::string structure_of(const Routine& routine) {
  std::string bytes;
  append(bytes, std::ssize(routine.parameters));
  for (const Type type : routine.parameters) append(bytes, type);
  append(bytes, routine.result);
  append(bytes, routine.body);
  return bytes;
}

}  // namespace onnxc::kernel
