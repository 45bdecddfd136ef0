#include "passes/simplify/invariant_work.h"

#include <algorithm>

#include "compiler/ir/classify.h"
#include "passes/analysis/call_sites.h"
#include "passes/pipeline/matcher.h"

namespace onnxc::passes {

using ir::Value;
using ir::Values;

bool Invariants::hold_for(const ir::Operation& operation) const {
  bool hold = true;
  if (changing_symbols.empty()) return hold;
  for_each_symbol(operation, [&](const Atom& symbol) {
    hold &= std::ranges::none_of(changing_symbols, [&](const Dim& dim) { return dim.as_atom()->name == symbol.name; });
  });
  return hold;
}

Invariants invariants_of(const ir::Loop& loop) {
  Invariants invariants{std::vector(loop.body->parameters().size(), true), symbols_bound_within(*loop.body)};
  std::fill_n(invariants.parameters.begin(), 1 + loop.carried, false);
  invariants.changing_symbols.insert(invariants.changing_symbols.end(), loop.binds.begin(), loop.binds.end());
  return invariants;
}

InvariantWork::InvariantWork(ir::Function& function, const Invariants& invariants, Stays stays)
    : original_(function), copy_(function.module().add_function("hoisted")), stays_(std::move(stays)) {
  for (size_t k = 0; k < function.parameters().size(); ++k) {
    if (!invariants.parameters[k]) continue;
    const Value parameter = function.parameters()[k];
    copies_[parameter] = copy_.add_parameter(parameter.type(), parameter.as<ir::Parameter>()->weight);
    from_arguments_.insert(parameter);
    taken_.push_back(k);
  }
  for (const auto& node : function.nodes()) {
    // Checks are copied too, since the work after them may rely on them.
    const bool is_invariant =
        (!is_control(node->operation()) || node->as<ir::Check>() != nullptr) &&
        std::ranges::all_of(node->operands(), [&](Value operand) { return copies_.contains(operand); }) &&
        invariants.hold_for(node->operation());
    if (is_invariant) {
      add(*node);
    } else {
      hand_over(node->operands(), node.get());
    }
  }
  hand_over(function.results(), nullptr);
  copy_.set_results(copies_of(handed_over_));
  copy_.sweep();
}

Values InvariantWork::arguments_among(std::span<const Value> arguments) const {
  Values taken;
  for (const size_t k : taken_) taken.push_back(arguments[k]);
  return taken;
}

void InvariantWork::remove_from_original() {
  ir::ValueMap<Value> parameters;
  for (const Value value : handed_over_) parameters[value] = original_.add_parameter(value.type());
  rewrite_values(original_, [&](Value value) { return parameters.contains(value) ? parameters.at(value) : Value(); });
}

Values InvariantWork::copies_of(Values values) const {
  for (Value& value : values) value = copies_.at(value);
  return values;
}

void InvariantWork::add(const ir::Node& node) {
  const Values results = copy_node(copy_, node, copies_of(node.operands()));
  if (results.empty()) return;
  copies_[node.result()] = results.front();
  if (std::ranges::any_of(node.operands(), [&](Value operand) { return from_arguments_.contains(operand); })) {
    from_arguments_.insert(node.result());
  }
}

void InvariantWork::hand_over(Values values, const ir::Node* reader) {
  ValueSet seen;
  for (size_t k = 0; k < values.size(); ++k) {
    const Value value = values[k];
    if (!from_arguments_.contains(value) || value.as<ir::Parameter>() != nullptr || !seen.insert(value).second)
      continue;
    if (stays_(value, reader)) {
      values.insert(values.end(), value.node().operands().begin(), value.node().operands().end());
    } else if (is_handed_over_.insert(value).second) {
      handed_over_.push_back(value);
    }
  }
}

}  // namespace onnxc::passes
