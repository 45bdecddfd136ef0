// A narrow value is *computed* if it comes from arithmetic, and *continued* if it goes on to more. Views and calls pass
// both on, so that it does not matter where a repeated block was cut. Each value that is both gets a float32 twin,
// which the arithmetic after it reads. The narrow value stays for all other readers, and dies if there are none.
//
// The importers of reductions, norms and activations cast to float32 and back, so those casts count as arithmetic.
// Comparisons and rounding read the narrow value: `x >= min(top_k(x))` must hold for the least of the top k.

#include "compiler/frontend/import/half_chains.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/packing.h"

namespace onnxc::frontend {
namespace {

using namespace ir;
using ValueSet = std::unordered_set<Value, ValueHash>;

bool is_narrow(Value value) { return is_half(value.element()); }

bool is_cast(const Node& node) { return node.as<Map>() != nullptr && node.as<Map>()->op == ScalarOp::cast; }
bool is_widening(const Node& node) {
  return is_cast(node) && is_narrow(node.operand(0)) && node.result().element() == ElementType::f32;
}
bool is_incidental_narrowing(const Node& node) {
  return is_cast(node) && !node.as<Map>()->spelled_out && node.operand(0).element() == ElementType::f32 &&
         is_narrow(node.result());
}

bool is_arithmetic(const Node& node) {
  using enum ScalarOp;
  constexpr std::array steps{cast, bitcast, sign, floor, ceil, round, rem, mod};
  return node.as<Map>() != nullptr && is_narrow(node.result()) && std::ranges::count(steps, node.as<Map>()->op) == 0;
}

/// The values that are both computed and continued.
ValueSet find_links(const Module& module) {
  ValueMap<Values> sources;
  ValueMap<Values> targets;
  const auto pass_on = [&](Value from, Value to) {
    if (!is_narrow(from)) return;
    targets[from].push_back(to);
    sources[to].push_back(from);
  };
  Values computed;
  Values continued;
  for (const Function* function : module.functions()) {
    for (const auto& node : function->nodes()) {
      const Values& operands = node->operands();
      if (is_view(node->operation())) pass_on(operands[0], node->result());
      if (is_arithmetic(*node) || is_incidental_narrowing(*node)) computed.push_back(node->result());
      if (is_arithmetic(*node) || is_widening(*node))
        continued.insert(continued.end(), operands.begin(), operands.end());
      const auto* call = node->as<Call>();
      if (call == nullptr) continue;
      for (size_t k = 0; k < operands.size(); ++k) pass_on(operands[k], call->callee->parameters()[k]);
      for (int k = 0; k < std::ssize(node->types()); ++k) pass_on(call->callee->results()[k], node->result(k));
    }
  }
  const auto reached_from = [](Values pending, ValueMap<Values>& edges) {
    ValueSet reached;
    while (!pending.empty()) {
      const Value value = pending.back();
      pending.pop_back();
      if (reached.insert(value).second) pending.insert(pending.end(), edges[value].begin(), edges[value].end());
    }
    return reached;
  };
  ValueSet links = reached_from(computed, targets);
  const ValueSet read = reached_from(continued, sources);
  std::erase_if(links, [&](Value value) { return !read.contains(value); });
  return links;
}

/// The places of the parameters and results of a function whose twins follow its own.
struct Twins {
  std::vector<size_t> parameters;
  std::vector<size_t> results;
};

class Widener {
 public:
  explicit Widener(const Module& module) {
    const ValueSet links = find_links(module);
    const auto places_in = [&](const Values& values) {
      std::vector<size_t> places;
      for (size_t k = 0; k < values.size(); ++k) {
        if (links.contains(values[k])) places.push_back(k);
      }
      return places;
    };
    for (const Value link : links) links_[&link.function()].insert(link);
    for (const Function* function : module.functions()) {
      for (const auto& node : function->nodes()) {
        if (const auto* call = node->as<Call>(); call != nullptr && !twins_.contains(call->callee))
          twins_[call->callee] = {places_in(call->callee->parameters()), places_in(call->callee->results())};
      }
    }
  }

  /// Callees come first.
  void widen(Function& function) {
    const Twins& twins = twins_[&function];
    wide_.clear();
    for (const size_t k : twins.parameters) {
      const Value parameter = function.parameters()[k];
      wide_[parameter] = function.add_parameter({ElementType::f32, parameter.shape()});
    }
    // Casts hold the places of the new results, and are replaced like any other that reads a link.
    Values results = function.results();
    for (const size_t k : twins.results) results.push_back(as_f32(results[k]));
    function.set_results(results);
    const ValueSet& links = links_[&function];
    function.rewrite([&](const Node& node) { return widened(node, links); });
  }

 private:
  [[nodiscard]] Value wide(Value value) const {
    if (const auto found = wide_.find(value); found != wide_.end()) return found->second;
    return is_narrow(value) ? as_f32(value) : value;
  }

  std::optional<Values> widened(const Node& node, const ValueSet& links) {
    if (const auto* call = node.as<Call>()) return with_twins(node, twins_.at(call->callee));
    if (is_incidental_narrowing(node)) wide_[node.result()] = node.operand(0);
    const bool reads_twin =
        std::ranges::any_of(node.operands(), [&](Value operand) { return wide_.contains(operand); });
    if (is_widening(node) && reads_twin) return Values{wide(node.operand(0))};
    // Rounding keeps a NaN, and this keeps the guard after a softmax in one piece.
    if (reads_twin && node.as<Map>() != nullptr && node.as<Map>()->op == ScalarOp::is_nan)
      return Values{map(ScalarOp::is_nan, {wide(node.operand(0))})};
    if (!is_view(node.operation()) && !is_arithmetic(node)) return std::nullopt;
    if (!links.contains(node.result()) && !(is_arithmetic(node) && reads_twin)) return std::nullopt;
    Values operands = node.operands();
    for (Value& operand : operands) operand = wide(operand);
    const Value twin = node.function().make(node.operation(), operands);
    if (is_view(node.operation())) {
      wide_[node.result()] = twin;
      return std::nullopt;
    }
    const Value narrow = cast(twin, node.result().element());
    wide_[narrow] = twin;
    return Values{narrow};
  }

  std::optional<Values> with_twins(const Node& call, const Twins& twins) {
    if (twins.parameters.empty() && twins.results.empty()) return std::nullopt;
    Values operands = call.operands();
    for (const size_t k : twins.parameters) operands.push_back(wide(operands[k]));
    Values results = call.function().make_results(call.operation(), operands);
    const size_t count = call.types().size();
    for (size_t k = 0; k < twins.results.size(); ++k) wide_[results[twins.results[k]]] = results[count + k];
    results.resize(count);
    return results;
  }

  std::unordered_map<const Function*, ValueSet> links_;
  std::unordered_map<const Function*, Twins> twins_;
  /// The twin of each narrow value of the function being rewritten that has one.
  ValueMap<Value> wide_;
};

std::optional<Values> without_mark(const Node& node) {
  if (!is_cast(node) || !node.as<Map>()->spelled_out) return std::nullopt;
  return Values{cast(node.operand(0), node.result().element())};
}

}  // namespace

void widen_half_chains(Module& module) {
  const std::vector<Function*> functions = module.functions();
  const auto has_narrow_values = [](const Function* function) {
    return std::ranges::any_of(function->nodes(), [](const auto& node) {
      return std::ranges::any_of(node->types(), is_half, &Type::element);
    });
  };
  if (std::ranges::none_of(functions, has_narrow_values)) return;
  Widener widener(module);
  for (Function* function : functions) {
    widener.widen(*function);
    function->rewrite(without_mark);
  }
}

}  // namespace onnxc::frontend
