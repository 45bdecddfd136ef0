#include "compiler/frontend/import/branches.h"

#include <algorithm>

#include "compiler/frontend/import/untangle.h"
#include "compiler/frontend/ops/containers.h"
#include "compiler/frontend/ops/region.h"
#include "compiler/frontend/ops/sizes.h"
#include "compiler/ir/module.h"
#include "compiler/support/text.h"
#include "compiler/symbolic/long_sizes.h"

namespace onnxc::frontend {
namespace {

using ops::Item;
using ops::Items;

bool can_merge(const Item& a, const Item& b) {
  const auto alike = [](ir::Value x, ir::Value y) { return x.rank() == y.rank() && x.element() == y.element(); };
  return a.kind == b.kind && a.optional == b.optional && std::ranges::equal(a.values, b.values, alike);
}

Condition condition_of(const Fork& fork) {
  const std::optional<std::vector<Dim>> known = ir::known_elements(fork.condition);
  return {known ? std::optional(known->front()) : std::nullopt, fork.condition_name};
}

/// The two functions of an If, while they are being made.
class Branches {
 public:
  Branches(Importer& importer, Scope& outer, const Graph& graph, size_t position, const Fork& fork)
      : importer_(importer),
        outer_(outer),
        graph_(graph),
        fork_(fork),
        after_node_(position + 1),
        outer_symbols_(outer.function().module().symbols().size()),
        functions_{&outer.function().module().add_function("then"), &outer.function().module().add_function("else")},
        captures_({functions_[0], functions_[1]}),
        scopes_{Scope(outer, *functions_[0], &captures_), Scope(outer, *functions_[1], &captures_)} {}

  [[nodiscard]] size_t next() const { return next_[0]; }

  struct Failure {
    size_t side;
    std::string message;
    /// Whether the fault is in the side itself, and not in what follows.
    bool is_own = false;
  };

  std::optional<Failure> import_sides() {
    for (size_t side = 0; side < next_.size(); ++side) {
      functions_[side]->set_origins(ops::current_origins(outer_.function()));
      scopes_[side].assume(condition_of(fork_), side == 0);
      try {
        next_[side] = fork_.import_side(scopes_[side], side);
      } catch (const Unimplemented&) {
        throw;
      } catch (const UserError& error) {
        if (!fork_.tolerates_faults) throw;
        return Failure{side, error.what(), true};
      }
    }
    return take_consumers();
  }

  /// Takes in following nodes until all that is still needed can be merged. Stops if they do not fit one branch.
  std::optional<Failure> take_consumers() {
    if (next_[0] == after_node_ && next_[1] == after_node_ && !first_conflict()) return std::nullopt;
    const ForkBudget::OpenFork open(importer_.forks());
    ends_ = &importer_.forks().ends_of_use(graph_);
    while (next_[0] != next_[1] || first_conflict()) {
      const size_t side = next_[1] < next_[0] ? 1 : 0;
      if (next_[side] == graph_.nodes.size()) return undeclared_side(first_conflict().value());
      if (std::optional<Failure> failure = undeclared_output()) return failure;
      importer_.forks().count_copies(ForkBudget::weight_of(graph_.nodes[next_[side]]));
      try {
        next_[side] = importer_.import_node(scopes_[side], graph_, next_[side]);
      } catch (const Unimplemented&) {
        throw;
      } catch (const UserError& error) {
        return Failure{side, error.what()};
      }
    }
    return std::nullopt;
  }

  /// Makes the node, and defines in the outer scope what the branches defined.
  void close() {
    ir::If operation = {functions_[0], functions_[1], {}, {}};
    std::array<ir::Values, 2> results;
    std::vector<std::pair<std::string_view, Item>> merged;
    const std::optional<Dim> tested = tested_size();
    for (const std::string_view name : live_names()) {
      Item item = scopes_[0].lookup(name);
      const Item other = scopes_[1].lookup(name);
      const ir::Values& others = other.values;
      item.item_sizes = ops::common_sizes(item.item_sizes, other.item_sizes);
      for (size_t k = 0; k < others.size(); ++k) {
        ir::Value& value = item.values[k];
        if (ops::is_known(value) && value.node().operation() == others[k].node().operation()) {
          value = outer_.function().make(value.node().operation());
          continue;
        }
        if (const ir::Value outside = passed_through(value, others[k])) {
          value = outside;
          continue;
        }
        const std::array sides = tested ? with_shared_sizes({value, others[k]}, *tested) : std::array{value, others[k]};
        results[0].push_back(sides[0]);
        results[1].push_back(sides[1]);
        add_result(operation, sides[0].type(), sides[1].type());
        value = {};
      }
      merged.emplace_back(name, std::move(item));
    }
    for (size_t side = 0; side < results.size(); ++side) {
      functions_[side]->set_results(results[side]);
      functions_[side]->sweep();
    }
    ir::Values operands = captures_.arguments();
    operands.insert(operands.begin(), fork_.condition);
    const ir::Values made = outer_.function().make_results(operation, operands);
    auto result = made.begin();
    for (auto& [name, item] : merged) {
      for (ir::Value& value : item.values) value = value ? value : *result++;
      outer_.define(name, item);
    }
  }

 private:
  const std::vector<std::string_view>& live_names() {
    const std::vector<std::string_view>& defined = scopes_[0].definitions();
    while (names_seen_ < defined.size()) live_.push_back(defined[names_seen_++]);
    if (ends_ == nullptr) return live_;
    std::erase_if(live_, [&](std::string_view name) {
      const auto end = ends_->find(std::string(name));
      return end == ends_->end() || end->second <= next();
    });
    return live_;
  }

  /// Gives sequences and optionals a form that both branches can have. Returns whether they can be merged then.
  bool reconcile(std::string_view name) {
    const Items given = {scopes_[0].lookup(name), scopes_[1].lookup(name)};
    if (can_merge(given[0], given[1])) return true;
    const Item form = ops::common_form(given[0], given[1]);
    Items items;
    for (size_t side = 0; side < given.size(); ++side)
      items.push_back(ops::in_form_of(*functions_[side], given[side], form));
    if (!can_merge(items[0], items[1])) return false;
    items[0].item_rank = form.item_rank;
    for (size_t side = 0; side < given.size(); ++side) scopes_[side].define(name, items[side]);
    return true;
  }

  std::optional<std::string_view> first_conflict() {
    for (const std::string_view name : live_names()) {
      if (!reconcile(name)) return name;
    }
    return std::nullopt;
  }

  /// The branch that does not give an output its declared rank, if just one does not.
  std::optional<size_t> side_against_declaration(std::string_view name) {
    const auto output = std::ranges::find(graph_.outputs, name, &ValueInfo::name);
    if (output == graph_.outputs.end() || !output->type.shape) return std::nullopt;
    const auto is_declared = [&](const Item& item) {
      return item.kind == Item::Kind::tensor && item.tensor().rank() == std::ssize(*output->type.shape);
    };
    const bool first = is_declared(scopes_[0].lookup(name));
    return first == is_declared(scopes_[1].lookup(name)) ? std::nullopt : std::optional<size_t>(first ? 1 : 0);
  }

  std::string describe_conflict(std::string_view name) {
    return fmt::format(
        "{} is {} after one branch and {} after the other, but its rank and type must not depend on data", quote(name),
        scopes_[0].lookup(name).describe(), scopes_[1].lookup(name).describe());
  }

  /// For an output of the graph that cannot be merged.
  Failure undeclared_side(std::string_view name) {
    if (outer_.frame().is_outlined && !importer_.forks().is_untangled()) throw TangledForks();
    const std::optional<size_t> side = side_against_declaration(name);
    if (!side && !fork_.rare_side) throw UserError(describe_conflict(name));
    return {side ? *side : fork_.rare_side.value_or(0), describe_conflict(name)};
  }

  /// No later node can settle the rank of an output. Among many forks, waiting for the end takes exponential time.
  std::optional<Failure> undeclared_output() {
    if (!importer_.forks().is_untangled() || next_[0] != next_[1]) return std::nullopt;
    for (const std::string_view name : live_names()) {
      if (const std::optional<size_t> side = side_against_declaration(name))
        return Failure{*side, describe_conflict(name)};
    }
    return std::nullopt;
  }

  /// The value outside that both branches give unchanged, or null. A weight then stays one after the If.
  [[nodiscard]] ir::Value passed_through(ir::Value first, ir::Value second) const {
    if (first.as<ir::Parameter>() == nullptr) return {};
    const ir::Values& parameters = functions_[0]->parameters();
    const size_t k = std::ranges::find(parameters, first) - parameters.begin();
    return functions_[1]->parameters()[k] == second ? captures_.arguments()[k] : ir::Value();
  }

  /// The size that the condition compares with 1, as PyTorch does before it squeezes an axis.
  [[nodiscard]] std::optional<Dim> tested_size() const {
    const std::optional<Dim> condition = condition_of(fork_).value;
    if (fork_.tested_size || !condition) return fork_.tested_size;
    for (const ir::Value argument : captures_.arguments()) {
      for (const Dim& size : argument.shape()) {
        if (is_equal(size, 1) == *condition) return size;
      }
    }
    return std::nullopt;
  }

  /// Where the condition is about a size, so is the choice between two others, and it need not wait for the run.
  [[nodiscard]] std::array<ir::Value, 2> with_shared_sizes(const std::array<ir::Value, 2>& sides,
                                                           const Dim& tested) const {
    const auto when_one = [&](const Dim& size) {
      return size == tested ? 1 : substitute(size, [&](const Atom& atom) {
        return tested.as_atom() != nullptr && tested.as_atom()->hash == atom.hash ? std::optional<Dim>(1)
                                                                                  : std::nullopt;
      });
    };
    std::array shapes = {sides[0].shape(), sides[1].shape()};
    for (size_t axis = 0; axis < shapes[0].size(); ++axis) {
      Dim& first = shapes[0][axis];
      Dim& second = shapes[1][axis];
      if (!ops::has_only_earlier_symbols({first, second}, outer_.function().module(), outer_symbols_)) continue;
      if (first == second) continue;
      const bool agree = !is_mixed(second) && when_one(first) == when_one(second);
      first = second = agree ? second : opaque_if_mixed(choose(is_equal(tested, 1), first, second));
    }
    return {ops::regroup(sides[0], shapes[0]), ops::regroup(sides[1], shapes[1])};
  }

  /// Sizes that differ in the same way share a symbol.
  void add_result(ir::If& operation, ir::Type type, const ir::Type& other) {
    for (int64_t axis = 0; axis < type.rank(); ++axis) {
      const std::pair sizes = {type.shape[axis], other.shape[axis]};
      if (sizes.first == sizes.second) continue;
      const size_t place = std::ranges::find(differing_, sizes) - differing_.begin();
      if (place == differing_.size()) {
        differing_.push_back(sizes);
        operation.binds.push_back(outer_.function().module().add_symbol("size"));
      }
      type.shape[axis] = operation.binds[place];
    }
    operation.results.push_back(std::move(type));
  }

  Importer& importer_;
  Scope& outer_;
  const Graph& graph_;
  const Fork& fork_;
  size_t after_node_;
  size_t outer_symbols_;
  std::array<ir::Function*, 2> functions_;
  ops::Captures captures_;
  std::array<Scope, 2> scopes_;
  std::array<size_t, 2> next_{};
  const ForkBudget::Ends* ends_ = nullptr;
  std::vector<std::string_view> live_;
  size_t names_seen_ = 0;
  std::vector<std::pair<Dim, Dim>> differing_;
};

}  // namespace

size_t import_fork(Importer& importer, Scope& scope, const Graph& graph, size_t position, const Fork& fork) {
  if (const std::optional<bool> truth = scope.truth_of(condition_of(fork)))
    return fork.import_side(scope, *truth ? 0 : 1);
  Branches branches(importer, scope, graph, position, fork);
  const std::optional<Branches::Failure> failure = branches.import_sides();
  if (!failure) {
    branches.close();
    return branches.next();
  }
  // Exporters guard a Squeeze by an If though what follows takes only one of the ranks. The other fails the run.
  const std::string message = fmt::format("{}: {}", fork.side_names[failure->side], failure->message);
  const Dim taken = ops::size_in(ir::cast(fork.condition, ElementType::i64), "condition", {0, 1});
  ir::require_equal(scope.function(), taken, static_cast<int64_t>(failure->side), message);
  scope.assume(condition_of(fork), failure->side == 1);
  const size_t next = fork.import_side(scope, 1 - failure->side);
  if (failure->is_own) importer.warn(fmt::format("{}: a run will fail {}", describe(graph.nodes[position]), message));
  return next;
}

size_t import_if(Importer& importer, Scope& scope, ops::Op& op, const Graph& graph, size_t position) {
  const ir::Value condition = ops::as_scalar(op.input(0));
  if (condition.element() != ElementType::boolean)
    fail("the condition must be a boolean, but is {}", long_name(condition.element()));
  const std::array bodies = {op.required<Subgraph>("then_branch"), op.required<Subgraph>("else_branch")};
  const auto import_side = [&](Scope& target, size_t side) {
    Scope inner(target, target.function(), nullptr);
    target.define_outputs(graph.nodes[position], importer.import_graph(inner, *bodies[side], {}));
    return position + 1;
  };
  if (const std::optional<Scalar> known = ir::uniform_value(condition))
    return import_side(scope, known->as_int() != 0 ? 0 : 1);
  return import_fork(importer, scope, graph, position,
                     {.condition = condition,
                      .import_side = import_side,
                      .side_names = {"with the then_branch", "with the else_branch"},
                      .tolerates_faults = true,
                      .condition_name = graph.nodes[position].inputs.front()});
}

}  // namespace onnxc::frontend
