#pragma once

#include <algorithm>
#include <functional>
#include <string>

#include "compiler/ir/function.h"

namespace onnxc::backends::cpu {

/// What the user lets products of floats round both their operands to.
struct ProductPrecision {
  /// i16 for blocks of integers, or a float type, which takes effect where a microkernel has it.
  ElementType operands = ElementType::f32;
  /// Whether --keep-fp32 exempts an ONNX node of some name. It may be empty.
  std::function<bool(const std::string&)> keeps_fp32;

  [[nodiscard]] bool exempts(const ir::Node& node) const {
    return keeps_fp32 && std::ranges::any_of(node.origins(), keeps_fp32, &ir::Origin::name);
  }
};

}  // namespace onnxc::backends::cpu
