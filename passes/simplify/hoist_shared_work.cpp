#include "passes/simplify/hoist_shared_work.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/ir/classify.h"
#include "passes/analysis/call_sites.h"
#include "passes/pipeline/matcher.h"
#include "passes/simplify/delay_dequantize.h"

namespace onnxc::passes {
namespace {

using ir::Value;
using ValueSet = std::unordered_set<Value, ir::ValueHash>;

/// The part of a function that gives the same values at every call, copied into a function of its own.
class SharedWork {
 public:
  SharedWork(const ir::Function& function, const CallSites& sites)
      : copy_(function.module().add_function("shared")), local_symbols_(symbols_bound_within(function)) {
    for (size_t k = 0; k < function.parameters().size(); ++k) {
      const Value parameter = function.parameters()[k];
      const Value copy = copy_.add_parameter(parameter.type());
      const auto same = [&](const CallSite& site) { return site.argument(k) == sites.front().argument(k); };
      if (!std::ranges::all_of(sites, same)) continue;
      copies_[parameter] = copy;
      from_arguments_.insert(parameter);
    }
    for (const auto& node : function.nodes()) {
      if (is_shared(*node)) {
        add(*node);
      } else {
        hand_over(node->operands());
      }
    }
    hand_over(function.results());
    copy_.set_results(copies_of(handed_over_));
    copy_.sweep();
  }

  /// Takes the arguments of the original function, and gives handed_over().
  [[nodiscard]] const ir::Function& function() const { return copy_; }
  /// The shared values that the rest of the original function needs.
  [[nodiscard]] const ir::Values& handed_over() const { return handed_over_; }

 private:
  /// Checks count too, since the work after them may rely on them.
  [[nodiscard]] bool is_shared(const ir::Node& node) const {
    if (is_control(node.operation()) && node.as<ir::Check>() == nullptr) return false;
    bool shared = std::ranges::all_of(node.operands(), [&](Value operand) { return copies_.contains(operand); });
    if (!shared || local_symbols_.empty()) return shared;
    for_each_symbol(node.operation(), [&](const Atom& symbol) {
      shared &=
          std::ranges::none_of(local_symbols_, [&](const Dim& dim) { return dim.as_atom()->name == symbol.name; });
    });
    return shared;
  }

  [[nodiscard]] ir::Values copies_of(ir::Values values) const {
    for (Value& value : values) value = copies_.at(value);
    return values;
  }

  void add(const ir::Node& node) {
    const ir::Values results = copy_node(copy_, node, copies_of(node.operands()));
    if (results.empty()) return;
    copies_[node.result()] = results.front();
    if (std::ranges::any_of(node.operands(), [&](Value operand) { return from_arguments_.contains(operand); })) {
      from_arguments_.insert(node.result());
    }
  }

  /// Views stay behind: they cost nothing where they are used, but a copy if they are passed. So does dequantization,
  /// by which a product knows that its operand is quantized.
  void hand_over(const ir::Values& values) {
    for (Value value : values) {
      while (is_view(value)) value = value.operand(0);
      if (const Value source = dequantized_source(value); source && from_arguments_.contains(value)) {
        hand_over(source.node().operands());
        continue;
      }
      const bool is_work = from_arguments_.contains(value) && value.as<ir::Parameter>() == nullptr;
      if (is_work && std::ranges::count(handed_over_, value) == 0) handed_over_.push_back(value);
    }
  }

  ir::Function& copy_;
  std::vector<Dim> local_symbols_;
  ir::ValueMap<Value> copies_;
  ValueSet from_arguments_;
  ir::Values handed_over_;
};

bool hoist_from(ir::Function& function, const CallSites& sites) {
  ir::Function& caller = sites.front().node->function();
  const auto is_sibling = [&](const CallSite& site) {
    return site.node->as<ir::Call>() != nullptr && &site.node->function() == &caller;
  };
  if (sites.size() < 2 || !std::ranges::all_of(sites, is_sibling)) return false;
  const SharedWork shared(function, sites);
  if (shared.handed_over().empty()) return false;

  ir::ValueMap<Value> parameters;
  for (const Value value : shared.handed_over()) parameters[value] = function.add_parameter(value.type());
  rewrite_values(function, [&](Value value) { return parameters.contains(value) ? parameters.at(value) : Value(); });
  // Equal nodes merge, so all calls come to share the copy before the first.
  return caller.rewrite([&](const ir::Node& node) -> std::optional<ir::Values> {
    const auto* call = node.as<ir::Call>();
    if (call == nullptr || call->callee != &function) return std::nullopt;
    ir::Values arguments = node.operands();
    const ir::Values added = inline_body(caller, shared.function(), node.operands(), call_among(node.origins()));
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
