#include "passes/prune/token_plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "compiler/ir/classify.h"
#include "compiler/support/text.h"
#include "passes/analysis/call_sites.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"

namespace onnxc::passes {
namespace {

using namespace ir;
using Step = TokenPlan::Step;

/// Exporters put a few casts, views and divisions between a gate and the pooling after it.
constexpr int most_steps_after_gate = 12;

/// Whether the positions are the rows of the matrices, and the sequences lie along the batch axes.
bool has_tokens_as_rows(const Rows& rows) {
  const int64_t row_axis = std::ssize(rows.shape) - 2;
  const RowIndex& position = rows.indices.back();
  return position.axis == row_axis && position.size == rows.shape[row_axis] &&
         (rows.indices.size() == 1 || rows.indices.front().axis < row_axis);
}

bool binds_symbols(const Node& node) {
  return node.has_effect() || std::ranges::any_of(callees_of(node.operation()), [](const Function* callee) {
           return !symbols_bound_within(*callee).empty();
         });
}

class Planner {
 public:
  Planner(const Module& module, const MaskedAttention& attention) : module_(module), attention_(attention) {}

  TokenPlans run() && {
    TokenPlan& plan = result_.plans.emplace_back(TokenPlan{module_.entry});
    if (!plan_entry(plan)) result_.plans.clear();
    return std::move(result_);
  }

 private:
  bool plan_entry(TokenPlan& plan) {
    refuse(*attention_.node, "has keys that no product makes from the tokens of a batch");
    for (const auto& node : module_.entry->nodes()) {
      if (plan_node(plan, *node)) continue;
      if (plan.has_packed_keys) return false;
      // What mixes positions before the first attention, such as a convolution over audio, just stays early.
      plan = {module_.entry};
    }
    for (size_t k = 0; plan.has_packed_keys && k < module_.output_names.size(); ++k) {
      const Value output = module_.entry->results()[k];
      if (find_gates(plan, output)) continue;
      result_.obstacle = output;
      result_.reason = fmt::format("the output {} has a value at every position", quote(module_.output_names[k]));
      if (output.rank() > 1 && output.dim(0) == attention_.sequences && output.dim(1) == attention_.length)
        result_.reason += "; --skip-padding would make those zeros";
      return false;
    }
    return plan.has_packed_keys;
  }

  bool refuse(const Node& node, std::string_view what) {
    result_.obstacle = node.types().empty() ? node.operand(0) : node.result();
    result_.reason = fmt::format("{} {}", name_in_model(result_.obstacle), what);
    return false;
  }

  [[nodiscard]] bool is_entry(const TokenPlan& plan) const { return plan.function == module_.entry; }

  /// Any rows would do, since all that follows is checked. These are the ones that lead to attention.
  [[nodiscard]] std::optional<Rows> first_tokens(Value value) const {
    if (value.rank() < 2 || value.rank() > 3 || attention_.sources.at(value).none()) return std::nullopt;
    const Dim &sequences = attention_.sequences, &length = attention_.length, &width = value.dim(-1);
    if (!width.is_constant() || width == 1) return std::nullopt;  // A mask, more likely.
    Rows rows{{sequences, length, width}, {{0, sequences}, {1, length}}};
    if (value.shape() != rows.shape && value.shape() == Shape{length, sequences, width})
      rows = {value.shape(), {{1, sequences}, {0, length}}};
    if (value.rank() == 3 && value.shape() != rows.shape) return std::nullopt;
    if (sequences == 1) rows.indices.erase(rows.indices.begin());
    return rows.reshaped_to(value.shape());
  }

  [[nodiscard]] OperandRows packed_operands(const TokenPlan& plan, const Node& node) const {
    OperandRows operands;
    for (const Value operand : node.operands()) {
      const auto found = plan.packed.find(operand);
      const bool starts = node.as<Call>() != nullptr
                              ? is_float(operand.element()) && operand.rank() == 3
                              : node.as<MatMul>() != nullptr && operands.empty() && node.operand(1).rank() == 2;
      operands.push_back(found != plan.packed.end()                           ? std::optional(found->second)
                         : starts && is_entry(plan) && plan.is_early(operand) ? first_tokens(operand)
                                                                              : std::nullopt);
    }
    return operands;
  }

  bool plan_node(TokenPlan& plan, const Node& node) {
    Step step{.node = &node, .operands = packed_operands(plan, node)};
    const bool takes_tokens = std::ranges::any_of(step.operands, &std::optional<Rows>::has_value);
    if (!takes_tokens && std::ranges::all_of(node.operands(), [&](Value x) { return plan.is_early(x); })) return true;
    if (binds_symbols(node)) return refuse(node, "has a size that depends on the tokens");
    if (takes_tokens && !plan_on_tokens(plan, step)) return false;
    for (const Value result : node.results()) {
      if (!plan.packed.contains(result)) plan.late.insert(result);
    }
    plan.steps.push_back(std::move(step));
    return true;
  }

  bool plan_on_tokens(TokenPlan& plan, Step& step) {
    const Node& node = *step.node;
    if (const auto* call = node.as<Call>()) return plan_call(plan, step, *call->callee);
    if (plan_row_wise(plan, step)) return true;
    if (node.as<Attention>() != nullptr) return plan_attention(plan, step);
    if (is_entry(plan) && plan.has_packed_keys && (plan_selection(plan, step) || plan_on_all_tokens(plan, step)))
      return true;
    const auto* reduction = node.as<Reduce>();
    const bool finds_range = reduction != nullptr && node.result().type().element_count() == 1 &&
                             (reduction->kind == ReduceKind::min || reduction->kind == ReduceKind::max);
    return refuse(node, finds_range ? "takes the range of all positions, as dynamic quantization does"
                                    : "mixes positions without the mask");
  }

  static bool plan_row_wise(TokenPlan& plan, Step& step) {
    const auto first = std::ranges::find_if(step.operands, &std::optional<Rows>::has_value);
    const std::optional<Rows> rows = result_rows(*step.node, first - step.operands.begin(), first->value());
    std::optional<OperandRows> wanted = rows ? operand_rows(*step.node, *rows) : std::nullopt;
    if (!wanted) return false;
    for (size_t k = 0; k < wanted->size(); ++k) {
      if (step.operands[k] && step.operands[k] != (*wanted)[k]) return false;
    }
    step.kind = Step::Kind::row_wise;
    step.operands = std::move(*wanted);
    plan.packed.emplace(step.node->result(), *rows);
    return true;
  }

  bool plan_attention(TokenPlan& plan, Step& step) {
    const Node& node = *step.node;
    OperandRows& operands = step.operands;
    if (node.result().element() == ElementType::f64) return refuse(node, "is attention in float64");
    const Rows tokens = std::ranges::find_if(operands, &std::optional<Rows>::has_value)->value();
    for (size_t k = 0; k < operands.size(); ++k) {
      if (k >= 3 && !plan.is_early(node.operand(k))) return refuse(node, "has a bias that depends on the tokens");
      if (operands[k] && (!has_tokens_as_rows(operands[k].value()) || operands[k].value().indices != tokens.indices))
        return refuse(node, "attends along another axis than the positions");
    }
    if (operands[1] || operands[2]) {
      if (operands.size() == 3 || node.operand(3).rank() == 0 || node.operand(3).dim(-1) == 1)
        return refuse(node, "is attention without a mask");
      for (const size_t k : {1, 2}) operands[k] = Rows{node.operand(k).shape(), tokens.indices};
      plan.has_packed_keys = true;
    }
    if (operands[0]) plan.packed.emplace(node.result(), Rows{node.result().shape(), tokens.indices});
    step.kind = Step::Kind::attention;
    return true;
  }

  bool plan_call(TokenPlan& plan, Step& step, const Function& callee) {
    TokenPlan start{&callee};
    for (size_t k = 0; const Value parameter : callee.parameters()) {
      if (step.operands[k]) {
        start.packed.emplace(parameter, step.operands[k].value());
      } else if (!plan.is_early(step.node->operand(k))) {
        start.late.insert(parameter);
      }
      ++k;
    }
    step.kind = Step::Kind::call;
    step.callee = plan_for(start);
    if (step.callee == nullptr) return false;
    plan.has_packed_keys = plan.has_packed_keys || step.callee->has_packed_keys;
    for (int k = 0; const Value result : callee.results()) {
      const auto rows = step.callee->packed.find(result);
      if (rows != step.callee->packed.end()) plan.packed.emplace(step.node->result(k), rows->second);
      ++k;
    }
    return true;
  }

  /// Calls whose arguments are alike share a plan, and so a function.
  const TokenPlan* plan_for(const TokenPlan& start) {
    for (const auto& [earlier, plan] : callees_) {
      if (earlier.function == start.function && earlier.packed == start.packed && earlier.late == start.late)
        return plan;
    }
    TokenPlan& plan = result_.plans.emplace_back(start);
    const bool holds =
        std::ranges::all_of(start.function->nodes(), [&](const auto& node) { return plan_node(plan, *node); });
    return callees_.emplace_back(start, holds ? &plan : nullptr).second;
  }

  static bool plan_selection(const TokenPlan& plan, Step& step) {
    for (const Selection& selection : selections_by(*step.node)) {
      const std::optional<Rows>& tokens = step.operands[selection.operand];
      const auto picks_tokens = [&](const RowIndex& index) { return tokens->uses_axis(index.axis); };
      const auto is_known = [&](Value operand) { return operand == selection.source() || plan.is_early(operand); };
      if (!tokens || std::ranges::none_of(selection.rows.indices, picks_tokens) ||
          !std::ranges::all_of(step.node->operands(), is_known) ||
          std::ranges::count(step.node->operands(), selection.source()) > 1) {
        continue;
      }
      step.kind = Step::Kind::selection;
      step.selection = selection;
      return true;
    }
    return false;
  }

  bool plan_on_all_tokens(TokenPlan& plan, Step& step) const {
    const Node& node = *step.node;
    const OperandRows operands = std::exchange(step.operands, {});
    // Pooling, spelled as a product of the mask with the tokens.
    if (node.as<MatMul>() != nullptr && is_mask(plan, node.operand(0)) && operands[1] &&
        has_tokens_as_rows(operands[1].value()) && node.operand(1).rank() == node.result().rank()) {
      Rows rows{node.result().shape(), operands[1].value().indices};
      rows.shape.back() = rows.indices.back().size;
      ++rows.indices.back().axis;
      plan.gates.emplace(&node, Gate{node.operand(0), rows, false, 1});
      return true;
    }
    return std::ranges::all_of(node.operands(), [&](Value operand) { return find_gates(plan, operand); });
  }

  [[nodiscard]] bool is_mask(const TokenPlan& plan, Value value) const {
    return plan.is_early(value) && (attention_.sources.at(value) & attention_.masks).any();
  }

  /// Whether gates lie on all the ways by which tokens reach `value`.
  bool find_gates(TokenPlan& plan, Value value, int steps = most_steps_after_gate) const {
    const auto rows = plan.packed.find(value);
    if (rows == plan.packed.end()) return true;
    const Node& node = value.node();
    if (steps == 0 || is_any_of<Call, Attention, MatMul>(node.operation())) return false;
    for (size_t k = 0; k < node.operands().size(); ++k) {
      if (!plan.packed.contains(node.operand(k))) continue;
      const bool multiplies = is_map(value, ScalarOp::mul) && is_mask(plan, node.operand(1 - k));
      const bool chooses = is_map(value, ScalarOp::select) && k > 0 && is_mask(plan, node.operand(0)) &&
                           !plan.packed.contains(node.operand(3 - k));
      if (!multiplies && !chooses) continue;
      plan.gates.emplace(&node, Gate{node.operand(multiplies ? 1 - k : 0), rows->second, k == 2, k});
      return true;
    }
    return std::ranges::all_of(node.operands(), [&](Value operand) { return find_gates(plan, operand, steps - 1); });
  }

  const Module& module_;
  const MaskedAttention& attention_;
  TokenPlans result_;
  /// The state of the parameters, and the plan that follows from it, if any does.
  std::vector<std::pair<TokenPlan, const TokenPlan*>> callees_;
};

}  // namespace

TokenPlans plan_tokens(const Module& module, const MaskedAttention& attention) {
  return Planner(module, attention).run();
}

}  // namespace onnxc::passes
