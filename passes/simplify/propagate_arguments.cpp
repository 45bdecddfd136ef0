#include "passes/simplify/propagate_arguments.h"

#include <algorithm>

#include "passes/analysis/call_sites.h"
#include "passes/pipeline/matcher.h"

namespace onnxc::passes {
namespace {

using ir::Value;

/// The argument at each site; none if a loop changes the parameter.
ir::Values arguments_for(size_t parameter, const CallSites& sites) {
  ir::Values arguments;
  for (const CallSite& site : sites) {
    if (!arguments.emplace_back(site.argument(parameter))) return {};
  }
  return arguments;
}

bool is_same_literal(const ir::Values& arguments) {
  const Value first = arguments.front();
  return is_literal(first) && std::ranges::all_of(arguments, [&](Value other) {
           return other.node().operation() == first.node().operation();
         });
}

/// For each parameter that can do without its argument: a literal in a caller, or an earlier parameter.
ir::ValueMap<Value> find_stand_ins(const ir::Function& function, const CallSites& sites) {
  ir::ValueMap<Value> stand_ins;
  ir::ValueMap<std::vector<size_t>> by_first_argument;
  for (size_t k = 0; k < function.parameters().size(); ++k) {
    const Value parameter = function.parameters()[k];
    const ir::Values arguments = arguments_for(k, sites);
    if (arguments.empty() || parameter.uses() == 0) continue;
    std::vector<size_t>& alike = by_first_argument[arguments.front()];
    const auto twin =
        std::ranges::find_if(alike, [&](size_t other) { return arguments_for(other, sites) == arguments; });
    if (is_same_literal(arguments)) {
      stand_ins[parameter] = arguments.front();
    } else if (twin != alike.end()) {
      stand_ins[parameter] = function.parameters()[*twin];
    } else {
      alike.push_back(k);
    }
  }
  return stand_ins;
}

void replace_parameters(ir::Function& function, const ir::ValueMap<Value>& stand_ins) {
  const auto replaced = [&](ir::Values values) {
    for (Value& value : values) {
      const auto found = stand_ins.find(value);
      if (found == stand_ins.end()) continue;
      value = is_literal(found->second) ? function.make(found->second.node().operation()) : found->second;
    }
    return values;
  };
  function.set_results(replaced(function.results()));
  function.rewrite([&](const ir::Node& node) -> std::optional<ir::Values> {
    const ir::Values operands = replaced(node.operands());
    return operands == node.operands() ? std::nullopt : std::optional(copy_node(function, node, operands));
  });
}

}  // namespace

bool propagate_arguments(ir::Module& module) {
  std::vector<ir::Function*> functions = module.functions();
  std::ranges::reverse(functions);
  std::unordered_map<const ir::Function*, CallSites> sites;
  bool changed = false;
  // Callers come first, and their sites are noted once they have been rewritten.
  for (ir::Function* function : functions) {
    function->sweep();
    if (const auto found = sites.find(function); found != sites.end()) {
      const ir::ValueMap<Value> stand_ins = find_stand_ins(*function, found->second);
      if (!stand_ins.empty()) replace_parameters(*function, stand_ins);
      changed |= !stand_ins.empty();
    }
    add_call_sites(*function, sites);
  }
  return changed;
}

}  // namespace onnxc::passes
