#include "passes/simplify/hoist_from_loops.h"

#include <algorithm>
#include <ranges>

#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "passes/analysis/call_sites.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"
#include "passes/simplify/invariant_work.h"

namespace onnxc::passes {
namespace {

using namespace ir;
using InvariantsByFunction = std::unordered_map<const Function*, Invariants>;

/// Work on a table from which a trip looks up a few rows fuses into the lookup, and is done for those rows only.
bool stays_in_loop(Value value, const Node* reader) {
  if (is_any_of<Reshape, Slice, Broadcast>(value.node().operation())) return true;
  const bool reads_part = reader != nullptr && is_any_of<Gather, Slice>(reader->operation());
  return reads_part && is_any_of<Map, Transpose, Dequantize, Center, SplitBytes>(value.node().operation());
}

/// The values of a function that follow from its invariants alone.
std::unordered_set<Value, ValueHash> invariant_values(const Function& function, const Invariants& invariants) {
  std::unordered_set<Value, ValueHash> values;
  for (size_t k = 0; k < invariants.parameters.size(); ++k) {
    if (invariants.parameters[k]) values.insert(function.parameters()[k]);
  }
  for (const auto& node : function.nodes()) {
    if (!is_control(node->operation()) && invariants.hold_for(node->operation()) &&
        std::ranges::all_of(node->operands(), [&](Value operand) { return values.contains(operand); })) {
      values.insert(node->result());
    }
  }
  return values;
}

/// For the bodies of loops, and for the functions that only those call.
InvariantsByFunction find_invariants(const Module& module) {
  const auto sites = find_call_sites(module);
  InvariantsByFunction found;
  std::unordered_map<const Function*, std::unordered_set<Value, ValueHash>> values;
  const auto is_call_in_loop = [&](const CallSite& site) {
    return site.node->as<Call>() != nullptr && found.contains(&site.node->function());
  };
  const std::vector<Function*> functions = module.functions();
  for (const Function* function : std::views::reverse(functions)) {
    if (!sites.contains(function)) continue;
    const CallSites& own = sites.at(function);
    if (const auto* loop = own.front().node->as<Loop>(); loop != nullptr && own.size() == 1) {
      found[function] = invariants_of(*loop);
    } else if (std::ranges::all_of(own, is_call_in_loop)) {
      Invariants invariants{std::vector(function->parameters().size(), true)};
      std::unordered_set<const Function*> callers;
      for (const CallSite& site : own) {
        const Function* caller = &site.node->function();
        for (size_t k = 0; k < invariants.parameters.size(); ++k) {
          if (!values.at(caller).contains(site.argument(k))) invariants.parameters[k] = false;
        }
        if (!callers.insert(caller).second) continue;
        std::ranges::copy(found.at(caller).changing_symbols, std::back_inserter(invariants.changing_symbols));
      }
      found[function] = std::move(invariants);
    } else {
      continue;
    }
    values[function] = invariant_values(*function, found.at(function));
  }
  return found;
}

bool may_fail(const Function& function) {
  return std::ranges::any_of(function.nodes(), [](const auto& node) {
    bool fails = is_any_of<Check, Gather>(node->operation());
    for (const Expr& formula : formulas_of(node->operation()))
      for_each_part(formula, [&](const Expr& part) { fails |= part.kind() == Expr::Kind::checked; });
    return fails;
  });
}

bool takes_a_trip(const Node& loop) {
  const std::optional<std::vector<Dim>> limit = known_elements(loop.operand(0));
  return limit && limit->front().range().min > 0 && uniform_number(loop.operand(1)) == 1;
}

/// Work that may fail must not run for a loop that takes no trip, which gets zeros instead.
Values work_if_entered(const Node& loop, Function& work, Values arguments) {
  Function& caller = loop.function();
  Function& skipped = caller.module().add_function("skipped");
  for (const Value parameter : work.parameters()) skipped.add_parameter(parameter.type());
  If branch{&work, &skipped};
  Values nothing;
  for (const Value result : work.results()) {
    branch.results.push_back(result.type());
    nothing.push_back(zeros(skipped, result.type()));
  }
  skipped.set_results(nothing);
  const Value has_trips = map(ScalarOp::less, {scalar_like(loop.operand(0), 0), loop.operand(0)});
  arguments.insert(arguments.begin(), map(ScalarOp::bit_and, {has_trips, loop.operand(1)}));
  return caller.make_results(branch, arguments);
}

Values with_hoisted_work(const Node& site, const InvariantWork& work) {
  Function& caller = site.function();
  const Values arguments = work.arguments_among(std::span(site.operands()).subspan(first_argument(site)));
  const bool is_loop = site.as<Loop>() != nullptr;
  const Values added =
      is_loop && !takes_a_trip(site) && may_fail(work.copy())
          ? work_if_entered(site, work.copy(), arguments)
          : inline_body(caller, work.copy(), arguments, is_loop ? nullptr : call_among(site.origins()));
  if (is_loop) remark_applied(work.copy().results(), "is done once, before the loop, since no trip changes it");
  Values operands = site.operands();
  operands.insert(operands.end(), added.begin(), added.end());
  return copy_node(caller, site, operands);
}

}  // namespace

bool hoist_from_loops(Module& module) {
  const InvariantsByFunction invariants = find_invariants(module);
  if (invariants.empty()) return false;
  std::unordered_map<const Function*, InvariantWork> hoisted;
  const auto work_for = [&](const Node& node) -> const InvariantWork* {
    const std::vector<Function*> callees = callees_of(node.operation());
    return callees.empty() || !hoisted.contains(callees.front()) ? nullptr : &hoisted.at(callees.front());
  };
  // Callees come first, so work moves out level by level.
  for (Function* function : module.functions()) {
    if (std::ranges::any_of(function->nodes(), [&](const auto& node) { return work_for(*node) != nullptr; })) {
      function->rewrite([&](const Node& node) -> std::optional<Values> {
        const InvariantWork* work = work_for(node);
        return work == nullptr ? std::nullopt : std::optional(with_hoisted_work(node, *work));
      });
    }
    if (!invariants.contains(function)) continue;
    function->sweep();
    InvariantWork work(*function, invariants.at(function), stays_in_loop);
    if (work.empty()) continue;
    work.remove_from_original();
    hoisted.emplace(function, std::move(work));
  }
  module.remove_unused_functions();
  return !hoisted.empty();
}

}  // namespace onnxc::passes
