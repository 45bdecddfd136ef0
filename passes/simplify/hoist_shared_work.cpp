#include "passes/simplify/hoist_shared_work.h"

#include <algorithm>

#include "passes/analysis/call_sites.h"
#include "passes/pipeline/matcher.h"
#include "passes/simplify/delay_dequantize.h"
#include "passes/simplify/invariant_work.h"

namespace onnxc::passes {
namespace {

using ir::Value;

/// Views cost nothing where they are used, but a copy if they are passed. By a dequantization, a product knows that its
/// operand is quantized.
bool stays_in_function(Value value, const ir::Node* /*reader*/) {
  return is_view(value) || static_cast<bool>(dequantized_source(value));
}

Invariants invariants_of(const ir::Function& function, const CallSites& sites) {
  Invariants invariants{.changing_symbols = symbols_bound_within(function)};
  for (size_t k = 0; k < function.parameters().size(); ++k) {
    const auto same = [&](const CallSite& site) { return site.argument(k) == sites.front().argument(k); };
    invariants.parameters.push_back(std::ranges::all_of(sites, same));
  }
  return invariants;
}

bool hoist_from(ir::Function& function, const CallSites& sites) {
  ir::Function& caller = sites.front().node->function();
  const auto is_sibling = [&](const CallSite& site) {
    return site.node->as<ir::Call>() != nullptr && &site.node->function() == &caller;
  };
  if (sites.size() < 2 || !std::ranges::all_of(sites, is_sibling)) return false;
  InvariantWork shared(function, invariants_of(function, sites), stays_in_function);
  if (shared.empty()) return false;
  shared.remove_from_original();
  // Equal nodes merge, so all calls come to share the copy before the first.
  return caller.rewrite([&](const ir::Node& node) -> std::optional<ir::Values> {
    const auto* call = node.as<ir::Call>();
    if (call == nullptr || call->callee != &function) return std::nullopt;
    ir::Values arguments = node.operands();
    const ir::Values added =
        inline_body(caller, shared.copy(), shared.arguments_among(node.operands()), call_among(node.origins()));
    arguments.insert(arguments.end(), added.begin(), added.end());
    return copy_node(caller, node, arguments);
  });
}

}  // namespace

bool hoist_shared_work(ir::Module& module) {
  for (ir::Function* function : module.functions()) function->sweep();
  auto sites = find_call_sites(module);
  bool changed = false;
  for (ir::Function* function : module.functions()) {
    if (!sites.contains(function) || !hoist_from(*function, sites.at(function))) continue;
    changed = true;
    sites = find_call_sites(module);
  }
  module.remove_unused_functions();
  return changed;
}

}  // namespace onnxc::passes
