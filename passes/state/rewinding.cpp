#include "passes/state/rewinding.h"

#include <algorithm>

#include "compiler/ir/operands.h"
#include "passes/state/old_positions.h"
#include "passes/state/sites.h"

namespace onnxc::passes {
namespace {

using namespace ir;
using Rewind = RetainedTensor::Rewind;

bool is_empty(Value value) { return std::ranges::count(value.shape(), Dim(0)) > 0; }

bool is_remainder(ScalarOp op) { return op == ScalarOp::mod || op == ScalarOp::rem; }

bool takes_remainder(const Node& node) {
  bool found = node.as<Map>() != nullptr && is_remainder(node.as<Map>()->op);
  for (const Expr& formula : formulas_of(node.operation())) {
    for_each_part(formula,
                  [&](const Expr& part) { found |= part.kind() == Expr::Kind::apply && is_remainder(part.op()); });
  }
  return found;
}

/// Decides whether a state that does not grow can stay as it is when the others are cut.
class FixedState {
 public:
  /// `lengths` are those of the states that grow, and `restarts` the branches in which they start anew.
  FixedState(Value state, bool starts_empty, const Shape& lengths, const Branches& restarts)
      : state_(state), starts_empty_(starts_empty), lengths_(lengths), restarts_(restarts) {}

  /// Whether a run leaves it alone, fills it for the first time, or writes only at the positions of that run.
  bool outlasts_rewinding(Value value, Sites sites) {
    while (--steps_left_ > 0) {
      value = without_reshapes(value);
      if (value.as<Call>() != nullptr || value.as<If>() != nullptr) return outlasts_in_callees(value, sites);
      if (const auto* scatter = value.as<Scatter>()) {
        if (scatter->combine || !follows_the_run(value.operand(1), sites) || reads_own_elements(value, sites))
          return false;
        value = value.operand(0);
      } else if (const auto* map = value.as<Map>();
                 map != nullptr && map->op == ScalarOp::cast && is_float(value.element())) {
        value = value.operand(0);
      } else if (value.as<Parameter>() == nullptr || sites.empty()) {
        return value == state_;
      } else {
        value = leave_site(value, sites);
      }
    }
    return false;
  }

 private:
  /// As in `cache[position] += x`. An earlier scatter into the same state does not count.
  [[nodiscard]] bool reads_own_elements(Value scatter, const Sites& sites) const {
    return depends_on(scatter.operand(2), sites, state_) && !is_written_before(scatter, sites);
  }

  /// In a cache that all layers share, the updates of one layer follow from what the layers before have read.
  static bool is_written_before(Value scatter, const Sites& sites) {
    return depends_on(scatter.operand(0), sites, [](Value source) {
      return source.as<Parameter>() == nullptr && source.as<Reshape>() == nullptr;
    });
  }

  /// Whether positions come from the caller, or from the length of another state, and do not wrap around.
  [[nodiscard]] bool follows_the_run(Value positions, const Sites& sites) const {
    const auto varies = [&](Value source) {
      if (source.as<Parameter>() != nullptr) return true;
      const auto* dims = source.as<Dims>();
      return dims != nullptr && std::ranges::any_of(dims->values, [&](const Dim& dim) {
               const std::vector<Dim> symbols = symbols_in(dim);
               return std::ranges::find_first_of(symbols, lengths_) != symbols.end();
             });
    };
    return depends_on(positions, sites, varies) &&
           !depends_on(positions, sites, [](Value source) { return takes_remainder(source.node()); });
  }

  bool outlasts_in_callees(Value value, Sites sites) {
    sites.push_back(&value.node());
    bool stays = false;
    for (const Function* callee : callees_of(value.node().operation())) {
      const Value result = callee->results()[value.index()];
      const bool may_fill = value.as<If>() != nullptr && (starts_empty_ || restarts_.contains(callee));
      if (is_empty(result) || outlasts_rewinding(result, sites)) {
        stays = true;
      } else if (!may_fill || depends_on(result, sites, state_)) {
        return false;
      }
    }
    return stays;
  }

  Value state_;
  bool starts_empty_;
  const Shape& lengths_;
  const Branches& restarts_;
  /// Nested branches can multiply the walk.
  int64_t steps_left_ = 20'000;
};

}  // namespace

void decide_rewinding(const Module& module, std::span<RetainedTensor> states) {
  const auto inputs = std::span(module.entry->parameters()).last(states.size());
  const auto outputs = std::span(module.entry->results()).last(states.size());
  Shape lengths;
  Branches restarts;
  for (size_t k = 0; k < states.size(); ++k) {
    if (states[k].axis < 0) continue;
    lengths.push_back(inputs[k].dim(states[k].axis));
    const std::optional<Branches> proof = prove_old_positions_stay(inputs[k], outputs[k], states[k].axis);
    states[k].rewind = proof ? Rewind::cut : Rewind::refuse;
    if (proof) restarts.insert(proof->begin(), proof->end());
  }
  // Without a state that grows, there is no length to rewind to.
  for (size_t k = 0; k < states.size() && !lengths.empty(); ++k) {
    if (states[k].axis >= 0) continue;
    FixedState state(inputs[k], std::ranges::count(states[k].first_shape, Dim(0)) > 0, lengths, restarts);
    states[k].rewind = state.outlasts_rewinding(outputs[k], {}) ? Rewind::keep : Rewind::refuse;
  }
}

bool may_be_placeholder(Value value) {
  while (value.as<Reshape>() != nullptr || (value.as<Map>() != nullptr && value.node().operands().size() == 1))
    value = value.operand(0);
  if (value.as<Call>() == nullptr && value.as<If>() == nullptr) return false;
  return std::ranges::any_of(callees_of(value.node().operation()), [&](const Function* callee) {
    const Value result = callee->results()[value.index()];
    return is_empty(result) || may_be_placeholder(result);
  });
}

}  // namespace onnxc::passes
