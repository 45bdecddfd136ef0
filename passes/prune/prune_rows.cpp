#include "passes/prune/prune_rows.h"

#include <fmt/core.h>

#include <algorithm>
#include <list>
#include <unordered_set>

#include "compiler/ir/classify.h"
#include "passes/analysis/call_sites.h"
#include "passes/analysis/fixed_values.h"
#include "passes/analysis/open_sizes.h"
#include "passes/pipeline/remarks.h"
#include "passes/prune/row_wise.h"
#include "passes/prune/selection.h"
#include "passes/simplify/simplify.h"

// The cone of a selection is the row-wise nodes whose every use leads to it, with the same rows. They are made again on
// the chosen rows, and the selection moves to what they read from outside. Nothing is computed twice.

namespace onnxc::passes {
namespace {

using namespace ir;

/// A smaller saving is not worth a second copy of a layer's code.
constexpr double least_reduction = 2;
/// A gather may repeat rows, so it must be far shorter than an open axis is thought to be.
constexpr double least_reduction_if_unproven = 16;

struct Cone {
  struct Member {
    Value value;
    Rows rows;
    OperandRows operands;
    /// Of a call.
    const Cone* body = nullptr;
  };
  /// Users come before what they use.
  std::vector<Member> members;
  /// The parameters of which only chosen rows are read.
  ValueMap<Rows> parameters;
  /// The calls that end in work which the cone could take.
  std::vector<const Node*> calls_to_inline;
  /// What gets cheaper.
  Values products;
  /// Whether it reads rows of nothing but those parameters and weights.
  bool is_closed = false;

  [[nodiscard]] bool saves_work() const { return !products.empty() || !calls_to_inline.empty(); }
};

class ConeFinder {
 public:
  Cone find(Value root, const Rows& rows) {
    struct Demand {
      Rows rows;
      int uses = 0;
    };
    FixedValues& fixed = fixed_.try_emplace(&root.function(), root.function()).first->second;
    ValueMap<Demand> demands;
    Values ready;
    const auto demand = [&](Value value, const Rows& wanted) {
      Demand& known = demands.try_emplace(value, Demand{wanted}).first->second;
      if (wanted.shape == value.shape() && wanted == known.rows && ++known.uses == value.uses() &&
          !fixed.contains(value)) {
        ready.push_back(value);
      }
    };
    Cone cone;
    for (demand(root, rows); !ready.empty();) {
      const Value value = ready.back();
      ready.pop_back();
      if (!add(cone, value, demands.at(value).rows)) continue;
      const OperandRows& operands = cone.members.back().operands;
      for (size_t k = 0; k < operands.size(); ++k) {
        if (operands[k]) demand(value.operand(k), operands[k].value());
      }
    }
    const auto varying =
        std::ranges::count_if(demands, [&](const auto& entry) { return !fixed.contains(entry.first); });
    cone.is_closed = varying == std::ssize(cone.members) + std::ssize(cone.parameters);
    leave_out_first_views(cone);
    return cone;
  }

 private:
  /// They cost nothing, and rows are best picked where they lie in one piece, as after the heads have been merged.
  static void leave_out_first_views(Cone& cone) {
    std::unordered_set<Value, ValueHash> inside;
    for (const auto& [parameter, rows] : cone.parameters) inside.insert(parameter);
    for (auto member = cone.members.rbegin(); member != cone.members.rend(); ++member) {
      const Value value = member->value;
      if (!is_any_of<Reshape, Transpose>(value.node().operation()) || inside.contains(value.operand(0)))
        inside.insert(value);
    }
    std::erase_if(cone.members, [&](const Cone::Member& member) { return !inside.contains(member.value); });
  }

  /// Returns whether it has become a member.
  bool add(Cone& cone, Value value, const Rows& rows) {
    if (value.as<Parameter>() != nullptr) cone.parameters.emplace(value, rows);
    if (const auto* call = value.as<Call>()) return add_call(cone, value, rows, *call->callee);
    std::optional<OperandRows> operands = operand_rows(value.node(), rows);
    if (!operands) return false;
    cone.members.push_back({value, rows, std::move(*operands)});
    if (is_any_of<MatMul, Conv, Attention>(value.node().operation())) cone.products.push_back(value);
    return true;
  }

  bool add_call(Cone& cone, Value value, const Rows& rows, const Function& callee) {
    // A symbol is bound in one place, so such a function cannot be copied.
    if (!symbols_bound_within(callee).empty()) return false;
    const Cone& body = cone_in(callee.results()[value.index()], rows);
    if (callee.results().size() > 1 || !body.is_closed || body.members.empty()) {
      if (body.saves_work()) cone.calls_to_inline.push_back(&value.node());
      return false;
    }
    OperandRows operands;
    for (const Value parameter : callee.parameters()) {
      const auto found = body.parameters.find(parameter);
      operands.push_back(found == body.parameters.end() ? std::nullopt : std::optional(found->second));
    }
    cone.members.push_back({value, rows, std::move(operands), &body});
    if (body.saves_work()) cone.products.push_back(value);
    return true;
  }

  const Cone& cone_in(Value result, const Rows& rows) {
    for (const Body& body : bodies_) {
      if (body.result == result && body.rows == rows) return body.cone;
    }
    return bodies_.emplace_back(Body{result, rows, find(result, rows)}).cone;
  }

  struct Body {
    Value result;
    Rows rows;
    Cone cone;
  };
  std::list<Body> bodies_;
  std::unordered_map<const Function*, FixedValues> fixed_;
};

/// Makes cones again, for one choice of rows.
class ConeMaker {
 public:
  /// The chosen rows of `root`. `copies` gives the values outside the cone, where `target` is not its own function.
  Value make(const Cone& cone, Value root, const Rows& rows, Function& target, const RowChoice& choice,
             const ValueMap<Value>& copies = {}, ValueMap<Value> chosen = {}) {
    const auto whole = [&](Value value) { return &value.function() == &target ? value : copies.at(value); };
    const auto rows_of = [&](Value value, const Rows& wanted) {
      const auto found = chosen.find(value);
      return found != chosen.end() ? found->second : take_rows(whole(value), wanted, choice);
    };
    for (auto member = cone.members.rbegin(); member != cone.members.rend(); ++member) {
      const Node& node = member->value.node();
      Origins outer = target.set_origins(node.origins());
      Values operands;
      for (size_t k = 0; const std::optional<Rows>& wanted : member->operands) {
        const Value operand = node.operand(k++);
        operands.push_back(wanted ? rows_of(operand, *wanted) : whole(operand));
      }
      if (member->body == nullptr) {
        chosen[member->value] = remake(target, node, member->rows.resized(choice.to), operands);
      } else {
        operands.insert(operands.end(), choice.tables.begin(), choice.tables.end());
        chosen[member->value] = target.make(Call{&callee_for(*member, choice)}, operands);
      }
      target.set_origins(std::move(outer));
    }
    return rows_of(root, rows);
  }

 private:
  /// It takes the tables of the choice last.
  Function& callee_for(const Cone::Member& call, RowChoice choice) {
    const Cone& body = *call.body;
    if (const auto found = callees_.find(&body); found != callees_.end()) return *found->second;
    const Function& callee = *call.value.as<Call>()->callee;
    Function& copy = callee.module().add_function(callee.name());
    ValueMap<Value> copies;
    ValueMap<Value> chosen;
    for (const Value parameter : callee.parameters()) {
      if (const auto rows = body.parameters.find(parameter); rows != body.parameters.end()) {
        chosen[parameter] = copy.add_parameter({parameter.element(), rows->second.resized(choice.to)});
      } else {
        copies[parameter] = copy.add_parameter(parameter.type(), parameter.as<Parameter>()->weight);
      }
    }
    for (Value& table : choice.tables) table = copy.add_parameter(table.type());
    std::unordered_set<const Node*> members;
    for (const Cone::Member& member : body.members) members.insert(&member.value.node());
    for (const auto& node : callee.nodes()) {
      if (members.contains(node.get())) continue;
      Values operands = node->operands();
      for (Value& operand : operands) operand = copies.at(operand);
      for (int k = 0; const Value result : copy_node(copy, *node, operands)) copies[node->result(k++)] = result;
    }
    copy.set_results({make(body, callee.results().front(), call.rows, copy, choice, copies, std::move(chosen))});
    simplify(copy);
    return *(callees_[&body] = &copy);
  }

  std::unordered_map<const Cone*, Function*> callees_;
};

bool picks_few(const Selection& selection) {
  const Dim all = product(selection.rows.sizes());
  const Dim picked = product(selection.picked);
  const bool is_proven = selection.node->as<Slice>() != nullptr || picked == 1 || provably_at_most(picked, all);
  return picked != 0 &&
         high_estimate(picked) * (is_proven ? least_reduction : least_reduction_if_unproven) <= high_estimate(all);
}

class Pruner {
 public:
  explicit Pruner(Function& function) : function_(function) {}

  bool run() {
    bool changed = false;
    while (move_selections() || inline_calls()) {
      changed = true;
      simplify(function_);
    }
    return changed;
  }

 private:
  bool move_selections() {
    to_inline_.clear();
    ConeFinder finder;
    std::unordered_map<const Node*, std::pair<Selection, Cone>> moves;
    for (const auto& node : function_.nodes()) {
      for (const Selection& selection : selections_by(*node)) {
        if (selection.source().uses() != 1 || !picks_few(selection)) continue;
        Cone cone = finder.find(selection.source(), selection.rows);
        if (wants_inlining(cone)) break;
        if (cone.products.empty()) continue;
        moves.try_emplace(node.get(), selection, std::move(cone));
        break;
      }
    }
    if (moves.empty()) return false;
    // One cone may hold the selection of another, which is then made again, and moves in the next round.
    std::unordered_set<const Node*> members;
    for (const auto& [node, move] : moves) {
      for (const Cone::Member& member : move.second.members) members.insert(&member.value.node());
    }
    return function_.rewrite([&](const Node& node) -> std::optional<Values> {
      const auto found = moves.find(&node);
      if (found == moves.end() || members.contains(&node)) return std::nullopt;
      const auto& [selection, cone] = found->second;
      remark_applied(cone.products,
                     fmt::format("compute only the {} of {} rows that {} takes", product(selection.picked).to_string(),
                                 product(selection.rows.sizes()).to_string(), name_in_model(node.result())));
      const RowChoice choice = selection.make_choice();
      return Values{selection.finish(ConeMaker().make(cone, selection.source(), selection.rows, function_, choice))};
    });
  }

  /// Each function is inlined once at most, so that a stack of blocks is never unrolled.
  bool wants_inlining(const Cone& cone) {
    bool wanted = false;
    for (const Node* call : cone.calls_to_inline) {
      const Function* callee = call->as<Call>()->callee;
      if (inlined_.contains(callee)) continue;
      to_inline_.try_emplace(callee, call);
      wanted = true;
    }
    return wanted;
  }

  bool inline_calls() {
    return !to_inline_.empty() && function_.rewrite([&](const Node& node) -> std::optional<Values> {
      const auto* call = node.as<Call>();
      if (call == nullptr) return std::nullopt;
      const auto found = to_inline_.find(call->callee);
      if (found == to_inline_.end() || found->second != &node) return std::nullopt;
      inlined_.insert(call->callee);
      return inline_body(function_, *call->callee, node.operands(), call_among(node.origins()));
    });
  }

  Function& function_;
  std::unordered_map<const Function*, const Node*> to_inline_;
  std::unordered_set<const Function*> inlined_;
};

}  // namespace

bool prune_rows(Module& module) {
  bool changed = false;
  for (Function* function : module.functions()) {
    function->sweep();
    changed |= Pruner(*function).run();
  }
  module.remove_unused_functions();
  return changed;
}

}  // namespace onnxc::passes
