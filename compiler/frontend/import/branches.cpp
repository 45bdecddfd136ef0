#include <algorithm>
#include <array>

#include "compiler/frontend/import/control_flow.h"
#include "compiler/frontend/ops/containers.h"
#include "compiler/frontend/ops/region.h"
#include "compiler/frontend/ops/sizes.h"
#include "compiler/ir/module.h"
#include "compiler/support/text.h"

namespace onnxc::frontend {
namespace {

using ops::Item;
using ops::Items;

constexpr std::array<std::string_view, 2> branch_names = {"then_branch", "else_branch"};

/// Defines the If's outputs in `scope` as what one branch gives.
void import_branch(Importer& importer, Scope& scope, const ops::Op& op, const Node& node, size_t side) {
  Scope inner(scope, scope.function(), nullptr);
  scope.define_outputs(node, importer.import_graph(inner, *op.required<Subgraph>(branch_names[side]), {}));
}

bool can_merge(const Item& a, const Item& b) {
  const auto alike = [](ir::Value x, ir::Value y) { return x.rank() == y.rank() && x.element() == y.element(); };
  return a.kind == b.kind && a.optional == b.optional && std::ranges::equal(a.values, b.values, alike);
}

/// For each name, one more than the position of the last node that reads it.
std::unordered_map<std::string, size_t> ends_of_use(const Graph& graph, size_t first) {
  std::unordered_map<std::string, size_t> ends;
  for (size_t position = first; position < graph.nodes.size(); ++position) {
    for (const std::string& name : graph.nodes[position].inputs) ends[name] = position + 1;
    for (const std::string& name : captured_names(graph.nodes[position])) ends[name] = position + 1;
  }
  for (const ValueInfo& output : graph.outputs) ends[output.name] = graph.nodes.size() + 1;
  return ends;
}

/// The two functions of an If, while they are being made.
class Branches {
 public:
  Branches(Importer& importer, Scope& outer, const Graph& graph, size_t position)
      : importer_(importer),
        outer_(outer),
        graph_(graph),
        functions_{&outer.function().module().add_function("then"), &outer.function().module().add_function("else")},
        captures_({functions_[0], functions_[1]}),
        scopes_{Scope(outer, *functions_[0], &captures_), Scope(outer, *functions_[1], &captures_)},
        next_{position + 1, position + 1} {}

  Scope& scope(size_t side) { return scopes_[side]; }
  [[nodiscard]] size_t next() const { return next_[0]; }

  struct Failure {
    size_t side;
    std::string message;
  };

  /// Takes in following nodes until all that is still needed can be merged. Stops if they do not fit one branch.
  std::optional<Failure> take_consumers() {
    if (!first_conflict()) return std::nullopt;
    ends_ = ends_of_use(graph_, next());
    while (next_[0] != next_[1] || first_conflict()) {
      const size_t side = next_[1] < next_[0] ? 1 : 0;
      if (next_[side] == graph_.nodes.size()) return undeclared_side(*first_conflict());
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
  void close(ir::Value condition) {
    ir::If operation = {functions_[0], functions_[1], {}, {}};
    std::array<ir::Values, 2> results;
    std::vector<std::pair<std::string_view, Item>> merged;
    for (const std::string_view name : live_names()) {
      Item item = scopes_[0].lookup(name);
      const ir::Values others = scopes_[1].lookup(name).values;
      for (size_t k = 0; k < others.size(); ++k) {
        ir::Value& value = item.values[k];
        if (ops::is_known(value) && value.node().operation() == others[k].node().operation()) {
          value = outer_.function().make(value.node().operation());
          continue;
        }
        results[0].push_back(value);
        results[1].push_back(others[k]);
        add_result(operation, value.type(), others[k].type());
        value = {};
      }
      merged.emplace_back(name, std::move(item));
    }
    for (size_t side = 0; side < results.size(); ++side) {
      functions_[side]->set_results(results[side]);
      functions_[side]->sweep();
    }
    ir::Values operands = captures_.arguments();
    operands.insert(operands.begin(), condition);
    const ir::Values made = outer_.function().make_results(operation, operands);
    auto result = made.begin();
    for (auto& [name, item] : merged) {
      for (ir::Value& value : item.values) value = value ? value : *result++;
      outer_.define(name, item);
    }
  }

 private:
  [[nodiscard]] std::vector<std::string_view> live_names() const {
    std::vector<std::string_view> names = scopes_[0].definitions();
    if (!ends_) return names;
    std::erase_if(names, [&](std::string_view name) {
      const auto end = ends_->find(std::string(name));
      return end == ends_->end() || end->second <= next();
    });
    return names;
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

  /// For an output of the graph that cannot be merged: the branch that does not give it the declared rank.
  Failure undeclared_side(std::string_view name) {
    const std::array items = {scopes_[0].lookup(name), scopes_[1].lookup(name)};
    const std::string message =
        fmt::format("{} is {} after one branch and {} after the other, but its rank and type must not depend on data",
                    quote(name), items[0].describe(), items[1].describe());
    const auto output = std::ranges::find(graph_.outputs, name, &ValueInfo::name);
    const auto is_declared = [&](const Item& item) {
      return output != graph_.outputs.end() && output->type.shape && item.kind == Item::Kind::tensor &&
             item.tensor().rank() == std::ssize(*output->type.shape);
    };
    if (is_declared(items[0]) == is_declared(items[1])) throw UserError(message);
    return {is_declared(items[0]) ? 1U : 0U, message};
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
  std::array<ir::Function*, 2> functions_;
  ops::Captures captures_;
  std::array<Scope, 2> scopes_;
  std::array<size_t, 2> next_;
  std::optional<std::unordered_map<std::string, size_t>> ends_;
  std::vector<std::pair<Dim, Dim>> differing_;
};

}  // namespace

size_t import_if(Importer& importer, Scope& scope, ops::Op& op, const Graph& graph, size_t position) {
  const Node& node = graph.nodes[position];
  const ir::Value condition = ops::as_scalar(op.input(0));
  if (condition.element() != ElementType::boolean)
    fail("the condition must be a boolean, but is {}", long_name(condition.element()));
  if (const std::optional<Scalar> known = ir::uniform_value(condition)) {
    import_branch(importer, scope, op, node, known->as_int() != 0 ? 0 : 1);
    return position + 1;
  }
  Branches branches(importer, scope, graph, position);
  for (size_t side = 0; side < branch_names.size(); ++side)
    import_branch(importer, branches.scope(side), op, node, side);
  if (const auto failure = branches.take_consumers()) {
    // Exporters guard a Squeeze by an If though what follows takes only one of the ranks. The other fails the run.
    const Dim taken = ops::size_in(ir::cast(condition, ElementType::i64), "condition", {0, 1});
    ir::require_equal(scope.function(), taken, static_cast<int64_t>(failure->side),
                      fmt::format("after the {}, {}", branch_names[failure->side], failure->message));
    import_branch(importer, scope, op, node, 1 - failure->side);
    return position + 1;
  }
  branches.close(condition);
  return branches.next();
}

}  // namespace onnxc::frontend
