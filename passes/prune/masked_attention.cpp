#include "passes/prune/masked_attention.h"

#include <algorithm>

namespace onnxc::passes {
namespace {

using namespace ir;

struct Provenance {
  InputSet inputs;
  /// Whether it grows with an input of floats.
  bool is_unbounded = false;
  bool operator==(const Provenance&) const = default;
};
using Provenances = std::vector<Provenance>;

bool is_biased_attention(const Node& node) { return node.as<Attention>() != nullptr && node.operands().size() > 3; }

class Tracer {
 public:
  ValueMap<Provenance> trace(const Function& function, const Provenances& arguments) {
    ValueMap<Provenance> known;
    for (size_t k = 0; k < arguments.size(); ++k) known[function.parameters()[k]] = arguments[k];
    for (const auto& node : function.nodes()) {
      Provenances operands;
      for (const Value operand : node->operands()) operands.push_back(known[operand]);
      for (int k = 0; const Provenance& result : results_of(*node, operands)) known[node->result(k++)] = result;
    }
    return known;
  }

  MaskedAttention found;

 private:
  Provenances results_of(const Node& node, const Provenances& operands) {
    if (const auto* call = node.as<Call>()) return results_of(*call->callee, operands);
    if (is_biased_attention(node) && operands[3].inputs.any()) {
      if (found.node == nullptr) {
        found.node = &node;
        found.masks = operands[3].inputs;
      }
      if (operands[0].is_unbounded || operands[1].is_unbounded) found.has_bounded_scores = false;
    }
    Provenance result;
    for (const Provenance& operand : operands) {
      result.inputs |= operand.inputs;
      result.is_unbounded = (result.is_unbounded || operand.is_unbounded) && node.as<Normalize>() == nullptr;
    }
    return Provenances(node.types().size(), result);
  }

  Provenances results_of(const Function& callee, const Provenances& arguments) {
    for (const auto& [given, results] : calls_[&callee]) {
      if (given == arguments) return results;
    }
    ValueMap<Provenance> known = trace(callee, arguments);
    Provenances results;
    for (const Value result : callee.results()) results.push_back(known[result]);
    calls_[&callee].emplace_back(arguments, results);
    return results;
  }

  std::unordered_map<const Function*, std::vector<std::pair<Provenances, Provenances>>> calls_;
};

}  // namespace

std::optional<MaskedAttention> find_masked_attention(const Module& module) {
  const auto has_some = [](const Function* function) {
    return std::ranges::any_of(function->nodes(), [](const auto& node) { return is_biased_attention(*node); });
  };
  if (std::ranges::none_of(module.functions(), has_some)) return std::nullopt;
  const Values& inputs = module.entry->parameters();
  Provenances arguments(inputs.size());
  for (size_t k = 0; k < module.input_names.size(); ++k)
    arguments[k] = {InputSet().set(std::min(k, InputSet().size() - 1)), is_float(inputs[k].element())};
  Tracer tracer;
  for (const auto& [value, provenance] : tracer.trace(*module.entry, arguments))
    tracer.found.sources[value] = provenance.inputs;
  MaskedAttention& found = tracer.found;
  if (found.node == nullptr) return std::nullopt;
  const Value key = found.node->operand(1);
  found.length = key.dim(-2);
  found.sequences = key.rank() > 2 ? key.dim(0) : 1;
  // The one batch axis may hold the heads too.
  for (size_t k = 0; key.rank() == 3 && k < inputs.size(); ++k) {
    if ((arguments[k].inputs & found.masks).any() && inputs[k].rank() > 0) found.sequences = inputs[k].dim(0);
  }
  return std::move(found);
}

}  // namespace onnxc::passes
