#pragma once

#include <span>
#include <string>

#include "backends/gpu/kernels/value_facts.h"

// The arithmetic of the kernel IR in the C that OpenCL and CUDA have in common. Nothing here is undefined in C: an
// integer that may wrap is computed as unsigned, and a float is converted with saturation.

namespace onnxc::backends::gpu {

/// One lane of a value.
struct CValue {
  std::string text;
  kernel::Base base = kernel::Base::none;
  Facts facts;
  /// Of a pointer.
  bool in_shared_memory = false;
  /// If it is a float or its 16 bits, converted from the other: "f16" or "bf16", and the text of that other.
  std::string half;
  std::string converted_from;

  /// The type of a variable that holds it. An i64 that fits in 32 bits is an `int`.
  [[nodiscard]] std::string c_type() const;
};

/// The type of `base` in memory, which with a number after it names a vector.
std::string_view c_name(kernel::Base base);
/// The type of a scalar in memory.
std::string c_element(kernel::Base base);

/// `bits` is as in Op::constant.
CValue c_constant(kernel::Base base, int64_t bits);
/// For the operations that work lane by lane. Operands must be names or constants.
CValue c_expression(const kernel::Instruction& instruction, std::span<const CValue> operands);

}  // namespace onnxc::backends::gpu
