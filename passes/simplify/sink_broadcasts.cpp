#include "passes/simplify/sink_broadcasts.h"

#include <algorithm>

#include "passes/analysis/call_sites.h"
#include "passes/pipeline/matcher.h"

namespace onnxc::passes {
namespace {

using ir::Value;

/// Whether each site broadcasts a value of one type, along axes that are known now.
bool is_broadcast_alike(const CallSites& sites, size_t parameter) {
  const Value first = sites.front().argument(parameter);
  const auto is_alike = [&](const CallSite& site) {
    const Value argument = site.argument(parameter);
    return argument.as<ir::Broadcast>() != nullptr && argument.operand(0).type() == first.operand(0).type();
  };
  const auto is_settled = [](const Dim& from, const Dim& to) { return from == 1 || from == to; };
  return std::ranges::all_of(sites, is_alike) &&
         std::ranges::equal(first.operand(0).shape(), std::span(first.shape()).last(first.operand(0).rank()),
                            is_settled);
}

/// Adds a parameter for the source of each broadcast. The old ones are left unused.
bool sink_into(ir::Function& function, const CallSites& sites) {
  if (std::ranges::any_of(sites, [](const CallSite& site) { return site.node->as<ir::Call>() == nullptr; }))
    return false;
  std::vector<size_t> sunk;
  for (size_t k = 0; k < function.parameters().size(); ++k) {
    const Value parameter = function.parameters()[k];
    const bool is_returned = std::ranges::count(function.results(), parameter) > 0;
    if (parameter.uses() > 0 && !is_returned && is_broadcast_alike(sites, k)) sunk.push_back(k);
  }
  if (sunk.empty()) return false;

  ir::ValueMap<Value> sources;
  for (const size_t k : sunk) {
    const Value source = function.add_parameter(sites.front().argument(k).operand(0).type());
    sources[function.parameters()[k]] = source;
  }
  function.rewrite([&](const ir::Node& node) -> std::optional<ir::Values> {
    ir::Values operands = node.operands();
    for (Value& operand : operands) {
      if (sources.contains(operand)) operand = stretched(sources.at(operand), operand.shape());
    }
    return operands == node.operands() ? std::nullopt : std::optional(copy_node(function, node, operands));
  });

  std::vector<ir::Function*> callers;
  for (const CallSite& site : sites) {
    if (std::ranges::count(callers, &site.node->function()) == 0) callers.push_back(&site.node->function());
  }
  for (ir::Function* caller : callers) {
    caller->rewrite([&](const ir::Node& node) -> std::optional<ir::Values> {
      if (node.as<ir::Call>() == nullptr || node.as<ir::Call>()->callee != &function) return std::nullopt;
      ir::Values arguments = node.operands();
      for (const size_t k : sunk) arguments.push_back(node.operand(k).operand(0));
      return copy_node(*caller, node, arguments);
    });
  }
  return true;
}

}  // namespace

bool sink_broadcasts(ir::Module& module) {
  std::vector<ir::Function*> functions = module.functions();
  for (ir::Function* function : functions) function->sweep();
  // Callers first, so that a broadcast sinks all the way.
  std::ranges::reverse(functions);
  auto sites = find_call_sites(module);
  bool changed = false;
  for (ir::Function* function : functions) {
    if (!sites.contains(function) || !sink_into(*function, sites.at(function))) continue;
    changed = true;
    sites = find_call_sites(module);
  }
  return changed;
}

}  // namespace onnxc::passes
