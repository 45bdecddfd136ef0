// make_loop() of region.h. It builds a draft of the body until the carried types are general enough, and then decides
// how each result of the draft leaves the loop.

#include <algorithm>

#include "compiler/frontend/ops/region.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/module.h"

namespace onnxc::frontend::ops {
namespace {

/// A value that would grow beyond this keeps a size that the run finds, so that such a loop still compiles.
constexpr double most_appended_elements = 1 << 30;

bool is_true(Value condition) {
  const std::optional<Scalar> known = uniform_value(condition);
  return known && known->as_int() != 0;
}

bool may_mention(const ir::Function& function, const Dim& symbol) {
  return std::ranges::any_of(function.nodes(), [&](const auto& node) {
    bool found = !callees_of(node->operation()).empty();
    for_each_symbol(node->operation(), [&](const Atom& atom) { found |= atom.name == symbol.as_atom()->name; });
    return found;
  });
}

Value pile_up(Value pile, Value item) {
  const Dim used = min(pile.dim(0), 1);
  for (int64_t axis = 0; axis < item.rank(); ++axis) {
    require_equal(pile.function(), used * pile.dim(axis + 1), used * item.dim(axis),
                  "a scan output must keep its shape");
  }
  return concat({regroup(pile, joined({pile.dim(0)}, item.shape())), unsqueeze(item, 0)}, 0);
}

class LoopBuilder {
 public:
  LoopBuilder(Value limit, Value go, const Values& initial, ChangingAxes& changing)
      : outer_(limit.function()),
        first_symbol_(outer_.module().symbols().size()),
        limit_(limit),
        go_(go),
        initial_(initial),
        changing_(changing) {
    for (const Value value : initial) types_.push_back(value.type());
    for (const auto& [k, axis] : changing) {
      if (k < types_.size() && axis < types_[k].rank()) types_[k].shape[axis] = new_symbol("size");
    }
  }

  /// Nothing if the body showed that the carried types must be more general.
  std::optional<Values> attempt(const BuildTrip& build) {
    ir::Function& draft = add_body("draft");
    const Value trip = draft.parameters().front();
    Values state;
    for (const Type& type : types_) state.push_back(draft.add_parameter(type));
    Captures captures({&draft});
    const LoopStep step = build({draft, captures, trip, state});
    ONNXC_ASSERT(step.carried.size() == types_.size());
    if (step.is_outdated || generalize(step.carried)) return std::nullopt;

    Values results = {step.go ? as_scalar(step.go) : bool_scalar(draft, true)};
    results.insert(results.end(), step.carried.begin(), step.carried.end());
    results.insert(results.end(), step.stacked.begin(), step.stacked.end());
    trips_ = count_trips(is_true(go_) && is_true(results.front()));
    draft.set_results(results);
    draft.sweep();
    for (size_t k = 0; k + 1 < results.size(); ++k) exits_.push_back(exit_for(k, results[1 + k], draft));
    for (size_t k = 0; k < types_.size(); ++k) {
      if (exits_[k].kind != Exit::Kind::appended) continue;
      const Values& parts = results[1 + k].node().operands();
      results[1 + k] = concat({parts.begin() + 1, parts.end()}, exits_[k].axis);
    }
    draft.set_results(results);
    draft.sweep();
    return finish(draft, captures.arguments());
  }

 private:
  /// How a result of the draft leaves the loop.
  struct Exit {
    enum class Kind : uint8_t {
      carried,
      stacked,
      piled,     ///< An item whose shape only the body finds out. It is added to a carried value that grows.
      appended,  ///< A carried value that trips only add to. Copying it in each would take quadratic time.
    };
    [[nodiscard]] bool is_carried() const { return kind == Kind::carried || kind == Kind::piled; }

    Kind kind;
    /// Along which trips append.
    int64_t axis = 0;
  };

  ir::Function& add_body(std::string_view name) const {
    ir::Function& body = outer_.module().add_function(name);
    body.set_origins(current_origins(outer_));
    body.add_parameter({ElementType::i64, {}});
    return body;
  }

  Dim new_symbol(std::string_view hint) { return binds_.emplace_back(outer_.module().add_symbol(hint)); }

  Dim count_trips(bool runs_to_limit) {
    const auto known = known_elements(limit_);
    return known && runs_to_limit && known->front().range().min <= largest_dimension ? max(known->front(), 0)
                                                                                     : new_symbol("trips");
  }

  [[nodiscard]] bool is_known_before(const Shape& shape) const {
    return has_only_earlier_symbols(shape, outer_.module(), first_symbol_);
  }

  bool generalize(const Values& next) {
    bool changed = false;
    for (size_t k = 0; k < next.size(); ++k) {
      Type& type = types_[k];
      if (next[k].element() != type.element || next[k].rank() != type.rank()) {
        fail("carried value {} changes from {} to {}", k, type.to_string(), next[k].type().to_string());
      }
      for (int64_t axis = 0; axis < type.rank(); ++axis) {
        Dim& size = type.shape[axis];
        if (size == next[k].dim(axis) || std::ranges::count(binds_, size) > 0) continue;
        size = new_symbol("size");
        changing_.emplace(k, axis);
        changed = true;
      }
    }
    return changed;
  }

  [[nodiscard]] Exit exit_for(size_t k, Value result, const ir::Function& draft) const {
    using enum Exit::Kind;
    if (k >= types_.size()) return {is_known_before(result.shape()) ? stacked : piled};
    const Value state = draft.parameters()[1 + k];
    const auto* join = result.as<Concat>();
    if (join == nullptr || result.operand(0) != state || state.uses() != 1 || result.uses() != 1) return {carried};
    const Shape added = replacing(result.shape(), join->axis, result.dim(join->axis) - state.dim(join->axis));
    auto elements = static_cast<double>(trips_.range().min);
    for (const Dim& size : added) elements *= static_cast<double>(size.range().min);
    const bool stacks = is_known_before(added) && !is_known_before(state.shape()) && bit_width(result.element()) >= 8 &&
                        result.node().operands().size() > 1 && elements <= most_appended_elements;
    return {stacks ? appended : carried, join->axis};
  }

  /// Gives `body` the parameter for a pile of such items, and adds the empty pile to `operands`.
  Value add_pile(ir::Function& body, const Type& item, Values& operands) {
    Shape empty = {0};
    Shape general = {new_symbol("trips")};
    for (const Dim& size : item.shape) {
      const bool known = is_known_before({size});
      empty.push_back(known ? size : 0);
      general.push_back(known ? size : new_symbol("size"));
    }
    operands.push_back(zeros(outer_, item.element, empty));
    return body.add_parameter({item.element, general});
  }

  /// The size that appended value `k` has so far follows from the number of the trip.
  void bind_appended_size(ir::Function& body, const ir::Function& draft, size_t k) {
    const int64_t axis = exits_[k].axis;
    const Dim& size = types_[k].shape[axis];
    std::erase(binds_, size);
    if (!may_mention(draft, size)) return;
    const Value added = body.parameters().front() * int_scalar(body, draft.results()[1 + k].dim(axis));
    body.make_results(Bind{size}, {added + int_scalar(body, initial_[k].dim(axis))});
  }

  Values finish(const ir::Function& draft, const Values& captured) {
    ir::Function& body = add_body("loop");
    Values operands = {limit_, go_};
    Values arguments(draft.parameters().size());
    arguments.front() = body.parameters().front();
    Values piles(exits_.size());
    for (size_t k = 0; k < exits_.size(); ++k) {
      if (exits_[k].kind == Exit::Kind::carried) {
        arguments[1 + k] = body.add_parameter(types_[k]);
        operands.push_back(initial_[k]);
      }
      if (exits_[k].kind == Exit::Kind::piled) piles[k] = add_pile(body, draft.results()[1 + k].type(), operands);
      if (exits_[k].kind == Exit::Kind::appended) bind_appended_size(body, draft, k);
    }
    const int64_t carried = std::ssize(operands) - 2;
    for (size_t k = 0; k < captured.size(); ++k)
      arguments[1 + types_.size() + k] = body.add_parameter(captured[k].type());
    operands.insert(operands.end(), captured.begin(), captured.end());

    const Values given = inline_body(body, draft, arguments);
    Values results = {given.front()};
    std::vector<size_t> places(exits_.size());
    for (const bool is_carried : {true, false}) {
      for (size_t k = 0; k < exits_.size(); ++k) {
        if (exits_[k].is_carried() != is_carried) continue;
        places[k] = results.size() - 1;
        results.push_back(piles[k] ? pile_up(piles[k], given[1 + k]) : given[1 + k]);
      }
    }
    body.set_results(results);
    body.sweep();

    const Values made = outer_.make_results(Loop{&body, carried, trips_, binds_}, operands);
    Values outputs;
    for (size_t k = 0; k < exits_.size(); ++k)
      outputs.push_back(exits_[k].kind == Exit::Kind::appended ? with_appended(k, made[places[k]]) : made[places[k]]);
    return outputs;
  }

  [[nodiscard]] Value with_appended(size_t k, Value stack) const {
    const int64_t axis = exits_[k].axis;
    const Shape shape = replacing(axes_of(stack.shape(), 1), axis, stack.dim(0) * stack.dim(1 + axis));
    return concat({initial_[k], regroup(move_axis(stack, 0, axis), shape)}, axis);
  }

  ir::Function& outer_;
  size_t first_symbol_;
  Value limit_;
  Value go_;
  const Values& initial_;
  ChangingAxes& changing_;
  std::vector<Type> types_;
  std::vector<Dim> binds_;
  Dim trips_;
  /// For the carried results of the draft, and then its stacked ones.
  std::vector<Exit> exits_;
};

}  // namespace

Values make_loop(Value limit, Value go, const Values& initial, const BuildTrip& build) {
  ChangingAxes changing;
  return make_loop(limit, go, initial, build, changing);
}

Values make_loop(Value limit, Value go, const Values& initial, const BuildTrip& build, ChangingAxes& changing) {
  LoopBuilder builder(limit, go ? as_scalar(go) : bool_scalar(limit.function(), true), initial, changing);
  while (true) {
    if (std::optional<Values> results = builder.attempt(build)) return *results;
  }
}

}  // namespace onnxc::frontend::ops
