#include "passes/simplify/mark_weights.h"

#include <algorithm>

#include "compiler/ir/classify.h"
#include "passes/simplify/call_sites.h"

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

bool mark_weights(ir::Module& module) {
  const auto sites = find_call_sites(module);
  const std::vector<ir::Function*> functions = module.functions();
  std::unordered_map<const ir::Function*, FixedValues> fixed;
  bool changed = false;
  for (auto next = functions.rbegin(); next != functions.rend(); ++next) {
    ir::Function& function = **next;
    for (size_t k = 0; sites.contains(&function) && k < function.parameters().size(); ++k) {
      const bool weight = std::ranges::all_of(sites.at(&function), [&](const CallSite& site) {
        const ir::Value argument = site.argument(k);
        return argument && fixed.at(&argument.function()).contains(argument);
      });
      const ir::Value parameter = function.parameters()[k];
      const bool mark = weight && static_sizes(parameter.shape());
      changed |= parameter.as<ir::Parameter>()->weight != mark;
      function.set_weight(parameter, mark);
    }
    fixed.emplace(&function, function);
  }
  return changed;
}

}  // namespace onnxc::passes
