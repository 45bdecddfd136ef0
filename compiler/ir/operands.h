#pragma once

#include "compiler/ir/function.h"

namespace onnxc::ir {

/// The value whose memory a chain of reshapes shares.
inline Value without_reshapes(Value value) {
  while (value.as<Reshape>() != nullptr) value = value.operand(0);
  return value;
}

/// The operand of a Call, an If or a Loop that stands for the first parameter of its callees.
inline size_t first_argument(const Node& node) { return node.as<Call>() != nullptr ? 0 : 1; }

}  // namespace onnxc::ir
