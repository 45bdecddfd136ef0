#include "passes/analysis/call_sites.h"

#include <unordered_set>

namespace onnxc::passes {

ir::Value CallSite::argument(size_t parameter) const {
  const auto* loop = node->as<ir::Loop>();
  if (loop != nullptr && static_cast<int64_t>(parameter) <= loop->carried) return {};
  return node->operand(parameter + first_argument());
}

std::unordered_map<const ir::Function*, CallSites> find_call_sites(const ir::Module& module) {
  std::unordered_map<const ir::Function*, CallSites> sites;
  for (const ir::Function* function : module.functions()) add_call_sites(*function, sites);
  return sites;
}

void add_call_sites(const ir::Function& caller, std::unordered_map<const ir::Function*, CallSites>& sites) {
  for (const auto& node : caller.nodes()) {
    for (const ir::Function* callee : callees_of(node->operation())) sites[callee].push_back({node.get()});
  }
}

ir::Origins origins_from_entry(const ir::Node& node) {
  const auto sites = find_call_sites(node.function().module());
  ir::Origins origins = node.origins();
  for (const ir::Function* function = &node.function(); sites.contains(function);) {
    const ir::Node& site = *sites.at(function).front().node;
    const ir::Origin* call = site.as<ir::Call>() != nullptr ? call_among(site.origins()) : nullptr;
    if (call != nullptr) origins = inside(*call, std::move(origins));
    function = &site.function();
  }
  return origins;
}

std::vector<Dim> symbols_bound_within(const ir::Function& function) {
  std::vector<Dim> symbols;
  std::unordered_set<const ir::Function*> seen;
  std::vector<const ir::Function*> pending{&function};
  while (!pending.empty()) {
    const ir::Function& next = *pending.back();
    pending.pop_back();
    for (const auto& node : next.nodes()) {
      for (const Dim& symbol : symbols_bound_by(node->operation())) symbols.push_back(symbol);
      for (const ir::Function* callee : callees_of(node->operation())) {
        if (seen.insert(callee).second) pending.push_back(callee);
      }
    }
  }
  return symbols;
}

}  // namespace onnxc::passes
