#include "passes/analysis/fixed_values.h"

#include <algorithm>

#include "compiler/ir/classify.h"

namespace onnxc::passes {

FixedValues::FixedValues(const ir::Function& function) {
  for (const auto& node : function.nodes()) contains(node->result());
}

bool FixedValues::contains(ir::Value value) {
  const ir::Node& node = value.node();
  if (const auto found = fixed_.find(&node); found != fixed_.end()) return found->second;
  if (const auto* parameter = node.as<ir::Parameter>()) return parameter->weight;
  const bool fixed = !is_control(node.operation()) &&
                     std::ranges::all_of(node.operands(), [this](ir::Value operand) { return contains(operand); }) &&
                     is_static(node.operation());
  return fixed_[&node] = fixed;
}

}  // namespace onnxc::passes
