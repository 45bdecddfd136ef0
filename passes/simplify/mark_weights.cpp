#include "passes/simplify/mark_weights.h"

#include <algorithm>

#include "passes/analysis/call_sites.h"
#include "passes/analysis/fixed_values.h"

namespace onnxc::passes {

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
