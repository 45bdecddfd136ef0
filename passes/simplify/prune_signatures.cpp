#include "passes/simplify/prune_signatures.h"

#include <algorithm>

#include "passes/analysis/call_sites.h"
#include "passes/pipeline/matcher.h"

namespace onnxc::passes {
namespace {

using SitesByFunction = std::unordered_map<const ir::Function*, CallSites>;

/// Positions, in descending order.
struct Unused {
  std::vector<size_t> parameters;
  std::vector<size_t> results;
};

/// The branches of an If take the same arguments, so they can only change together, and only if they always go
/// together.
bool always_run_as(const ir::Node& node, const SitesByFunction& sites) {
  const std::vector<ir::Function*> callees = callees_of(node.operation());
  return callees.size() == 1 || std::ranges::all_of(callees, [&](const ir::Function* callee) {
           return std::ranges::all_of(
               sites.at(callee), [&](const CallSite& site) { return callees_of(site.node->operation()) == callees; });
         });
}

Unused find_unused(const ir::Function& function, const SitesByFunction& all_sites) {
  const CallSites& sites = all_sites.at(&function);
  const auto is_branch = [](const CallSite& site) { return site.node->as<ir::If>() != nullptr; };
  const auto branch = std::ranges::find_if(sites, is_branch);
  const ir::Node& example = *(branch != sites.end() ? branch : sites.begin())->node;
  if (!always_run_as(example, all_sites)) return {};
  const std::vector<ir::Function*> group = callees_of(example.operation());
  Unused unused;
  for (size_t k = function.parameters().size(); k-- > 0;) {
    if (std::ranges::all_of(group, [&](const ir::Function* member) { return member->parameters()[k].uses() == 0; }) &&
        std::ranges::all_of(sites, [&](const CallSite& site) { return static_cast<bool>(site.argument(k)); })) {
      unused.parameters.push_back(k);
    }
  }
  for (int k = static_cast<int>(function.results().size()); k-- > 0;) {
    const auto ignores = [&](const CallSite& site) {
      return site.node->as<ir::Call>() != nullptr && site.node->result(k).uses() == 0;
    };
    if (std::ranges::all_of(sites, ignores)) unused.results.push_back(k);
  }
  return unused;
}

ir::Values without(ir::Values values, const std::vector<size_t>& positions, size_t offset = 0) {
  for (const size_t position : positions) values.erase(values.begin() + static_cast<ptrdiff_t>(position + offset));
  return values;
}

ir::Values pruned_site(const ir::Node& node, const Unused& unused) {
  ir::Function& caller = node.function();
  ir::Values results =
      copy_node(caller, node, without(node.operands(), unused.parameters, CallSite{&node}.first_argument()));
  for (auto position = unused.results.rbegin(); position != unused.results.rend(); ++position) {
    results.insert(results.begin() + static_cast<ptrdiff_t>(*position), zeros(caller, node.types()[*position]));
  }
  return results;
}

bool prune_once(ir::Module& module) {
  for (ir::Function* function : module.functions()) function->sweep();
  const std::vector<ir::Function*> functions = module.functions();
  const SitesByFunction sites = find_call_sites(module);
  std::unordered_map<const ir::Function*, Unused> pruned;
  for (const ir::Function* function : functions) {
    if (!sites.contains(function)) continue;
    Unused unused = find_unused(*function, sites);
    if (!unused.parameters.empty() || !unused.results.empty()) pruned.emplace(function, std::move(unused));
  }
  if (pruned.empty()) return false;
  for (ir::Function* function : functions) {
    function->rewrite([&](const ir::Node& node) -> std::optional<ir::Values> {
      const std::vector<ir::Function*> callees = callees_of(node.operation());
      if (callees.empty() || !pruned.contains(callees.front())) return std::nullopt;
      return pruned_site(node, pruned.at(callees.front()));
    });
    if (!pruned.contains(function)) continue;
    function->set_results(without(function->results(), pruned.at(function).results));
    for (const size_t position : pruned.at(function).parameters) function->remove_parameter(position);
  }
  return true;
}

}  // namespace

bool prune_signatures(ir::Module& module) {
  bool changed = false;
  while (prune_once(module)) changed = true;
  return changed;
}

}  // namespace onnxc::passes
