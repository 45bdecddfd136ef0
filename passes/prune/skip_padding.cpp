#include "passes/prune/skip_padding.h"

#include <fmt/core.h>

#include <algorithm>

#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/formula.h"
#include "compiler/ir/ragged_attention.h"
#include "compiler/support/text.h"
#include "passes/lower/lower_attention.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"
#include "passes/prune/kept_tokens.h"
#include "passes/prune/token_tables.h"
#include "passes/simplify/hoist_shared_work.h"
#include "passes/simplify/prune_signatures.h"
#include "passes/simplify/simplify.h"

namespace onnxc::passes {
namespace {

using namespace ir;
using Step = TokenPlan::Step;
using Callees = std::unordered_map<const TokenPlan*, Function*>;

/// A bias, a split into heads, a rotary embedding and the repeat of grouped heads.
constexpr int most_steps_before_attention = 16;

/// Carries out a plan. The entry function gets the new nodes after its own, and a callee is copied.
class Packer {
 public:
  Packer(const TokenPlan& plan, Function& target, TokenTables tables, Callees& callees)
      : plan_(plan), target_(target), tables_(std::move(tables)), callees_(callees) {
    for (const Step& step : plan.steps) steps_[step.node] = &step;
  }

  void pack_entry() {
    for (const Step& step : plan_.steps) make(step);
    Values results = target_.results();
    for (Value& result : results) result = padded(result);
    target_.set_results(results);
  }

 private:
  void pack_callee() {
    for (const Value parameter : plan_.function->parameters()) {
      const auto rows = plan_.packed.find(parameter);
      made_[parameter] = rows == plan_.packed.end()
                             ? target_.add_parameter(parameter.type(), parameter.as<Parameter>()->weight)
                             : target_.add_parameter({parameter.element(), packed_shape(rows->second)});
    }
    for (Value* table : tables_.values()) *table = target_.add_parameter(table->type());
    for (const auto& node : plan_.function->nodes()) {
      const auto step = steps_.find(node.get());
      make(step == steps_.end() ? Step{.node = node.get()} : *step->second);
    }
    Values results = plan_.function->results();
    for (Value& result : results) result = made(result);
    target_.set_results(results);
  }

  void make(const Step& step) {
    Origins outer = target_.set_origins(step.node->origins());
    for (int k = 0; const Value result : results_of(step)) made_[step.node->result(k++)] = result;
    target_.set_origins(std::move(outer));
  }

  Values results_of(const Step& step) {
    const Node& node = *step.node;
    switch (step.kind) {
      case Step::Kind::row_wise:
        return {remake(target_, node, packed_shape(plan_.packed.at(node.result())), packed_operands(step))};
      case Step::Kind::attention:
        return {attend(step)};
      case Step::Kind::call:
        return call(step);
      case Step::Kind::selection: {
        const Selection& selection = step.selection.value();
        return {selection.finish(take_rows(with_zeros(selection.source()), selection.rows, selection.make_choice()))};
      }
      case Step::Kind::on_all_tokens:
        break;
    }
    return on_all_tokens(node);
  }

  [[nodiscard]] Shape packed_shape(const Rows& rows) const { return rows.resized(tables_.padded_to_packed.to); }

  /// Packed, if the plan has it so.
  [[nodiscard]] Value made(Value value) const {
    const auto found = made_.find(value);
    return found == made_.end() ? value : found->second;
  }

  [[nodiscard]] Values packed_operands(const Step& step) const {
    Values operands;
    for (size_t k = 0; const Value operand : step.node->operands()) {
      const std::optional<Rows>& rows = step.operands[k++];
      operands.push_back(rows && !plan_.packed.contains(operand)
                             ? take_rows(made(operand), *rows, tables_.padded_to_packed)
                             : made(operand));
    }
    return operands;
  }

  Values call(const Step& step) {
    if (!callees_.contains(step.callee)) {
      Function& copy = target_.module().add_function(step.callee->function->name());
      Packer(*step.callee, copy, tables_, callees_).pack_callee();
      callees_[step.callee] = &copy;
    }
    Values arguments = packed_operands(step);
    for (const Value* table : tables_.values()) arguments.push_back(*table);
    return target_.make_results(Call{callees_.at(step.callee)}, arguments);
  }

  [[nodiscard]] Value with_zeros(Value value) const {
    return take_rows(made(value), plan_.packed.at(value), tables_.packed_to_padded);
  }

  /// What the model has, at every token.
  Value padded(Value value) { return plan_.packed.contains(value) ? on_all_tokens(value.node()).front() : made(value); }

  Values on_all_tokens(const Node& node) {
    const auto gate = plan_.gates.find(&node);
    Values operands;
    for (const Value operand : node.operands()) {
      const bool is_gated = gate != plan_.gates.end() && gate->second.operand == operands.size();
      operands.push_back(is_gated ? with_zeros(operand) : padded(operand));
    }
    return copy_node(target_, node, operands);
  }

  /// The views and the element-wise work before attention are done on aligned tokens, so that they fuse into it.
  Value aligned(Value value, const Rows& rows, int steps = most_steps_before_attention) {
    if (!plan_.packed.contains(value)) return take_rows(made(value), rows, tables_.padded_to_aligned);
    if (const auto found = aligned_.find(value); found != aligned_.end()) return found->second;
    const Node& node = value.node();
    if (steps == 0 || !(is_view(value) || is_any_of<Map, Concat, Dequantize>(node.operation())))
      return take_rows(made(value), rows, tables_.packed_to_aligned);
    Values operands;
    for (const std::optional<Rows>& wanted : steps_.at(&node)->operands) {
      const Value operand = node.operand(operands.size());
      operands.push_back(wanted ? aligned(operand, *wanted, steps - 1) : made(operand));
    }
    return aligned_[value] = copy_node(target_, node, operands).front();
  }

  /// A bias or a mask whose `axis`, counted from the end, runs over the positions of `tokens`.
  [[nodiscard]] Value aligned_scores(Value term, Rows tokens, int64_t axis) const {
    if (term.rank() < -axis || term.dim(axis) == 1) return term;
    Shape shape = term.shape();
    shape.insert(shape.begin(), tokens.shape.size() - shape.size(), 1);
    if (tokens.indices.size() > 1) shape[tokens.indices.front().axis] = tokens.shape[tokens.indices.front().axis];
    tokens.indices.back().axis = std::ssize(shape) + axis;
    return take_rows(term, {shape, tokens.indices}, tables_.padded_to_aligned);
  }

  Value attend(const Step& step) {
    const Node& node = *step.node;
    const std::optional<Rows>& queries = step.operands[0];
    const std::optional<Rows>& keys = step.operands[1];
    Values operands;
    for (size_t k = 0; k < node.operands().size(); ++k) {
      Value operand = step.operands[k] ? aligned(node.operand(k), step.operands[k].value()) : made(node.operand(k));
      if (k >= 3 && keys) operand = aligned_scores(operand, *keys, -1);
      if (k >= 3 && queries) operand = aligned_scores(operand, *queries, -2);
      operands.push_back(operand);
    }
    const Shape& shape = node.result().shape();
    Formula formula(target_, shape);
    FusedAttention fused = fused_form(*node.as<Attention>(), operands, formula);
    const std::vector<RowIndex>& indices = (queries ? queries : keys).value().indices;
    const Expr length =
        formula.read_flat(tables_.lengths, indices.size() == 1 ? 0 : value_at(indices.front(), formula.index(), shape));
    fused = with_lengths(std::move(fused), {queries ? length : Expr(), keys ? length : Expr()});
    // With the heads inside the tokens, as the next product wants them, it reads each token where it lies.
    if (shape.size() > 3) std::rotate(fused.order.begin() + 1, fused.order.end() - 2, fused.order.end() - 1);
    const Ints order = fused.order;
    const Ints back = inverse_permutation(order);
    Value result = target_.make(std::move(fused), formula.operands());
    if (queries) {
      Rows rows{permuted(shape, order), indices};
      for (RowIndex& index : rows.indices) index.axis = back[index.axis];
      result = take_rows(result, rows, tables_.aligned_to_packed);
    }
    return cast(transpose(result, back), node.result().element());
  }

  const TokenPlan& plan_;
  Function& target_;
  TokenTables tables_;
  Callees& callees_;
  std::unordered_map<const Node*, const Step*> steps_;
  ValueMap<Value> made_;
  ValueMap<Value> aligned_;
};

std::string names_of_masks(const Module& module, const InputSet& masks) {
  std::vector<std::string> names;
  for (size_t k = 0; k < std::min(module.input_names.size(), masks.size()); ++k) {
    if (masks[k]) names.push_back(module.input_names[k]);
  }
  return join(names, " or ", quote);
}

}  // namespace

bool skip_padding(Module& module) {
  for (Function* function : module.functions()) function->sweep();
  const std::optional<MaskedAttention> attention = find_masked_attention(module);
  if (!attention || attention->length.range().max <= 1 || attention->sequences == 0) return false;
  const Value subject = attention->node->result();
  const std::string padding = fmt::format("the positions that {} hides", names_of_masks(module, attention->masks));
  const TokenPlans found = plan_tokens(module, *attention);
  if (found.plans.empty()) {
    remark_missed({found.obstacle}, fmt::format("computes {}, because {}", padding, found.reason));
    return false;
  }
  remark_applied({subject},
                 fmt::format("skips {}{}", padding, attention->has_bounded_scores ? "" : " by a bias of -1e9 or less"));

  Function& entry = *module.entry;
  Origins outer = entry.set_origins(subject.node().origins());
  Callees callees;
  const TokenPlan& plan = found.plans.front();
  Packer(plan, entry, make_token_tables(kept_tokens(plan, *attention)), callees).pack_entry();
  entry.set_origins(std::move(outer));
  entry.sweep();
  module.remove_unused_functions();
  for (Function* function : module.functions()) simplify(*function);
  // Biases and rotary tables are aligned once for all layers.
  hoist_shared_work(module);
  prune_signatures(module);
  return true;
}

}  // namespace onnxc::passes
