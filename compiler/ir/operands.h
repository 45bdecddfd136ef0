#pragma once

#include "compiler/ir/function.h"

namespace onnxc::ir {

/// The value whose memory a chain of reshapes shares.
inline Value without_reshapes(Value value) {
  while (value.as<Reshape>() != nullptr) value = value.operand(0);
  return value;
}

/// Whether one operand or result is all that needs the memory of `value`.
inline bool is_sole_use(Value value) {
  return value.uses() == 1 && (value.as<Reshape>() == nullptr || is_sole_use(value.operand(0)));
}

/// The operand that stands for the first parameter of a node's callees.
inline size_t first_argument(const Node& node) {
  return node.as<If>() != nullptr || node.as<Loop>() != nullptr ? 1 : 0;
}

}  // namespace onnxc::ir
