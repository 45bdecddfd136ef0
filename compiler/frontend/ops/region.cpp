#include "compiler/frontend/ops/region.h"

#include <algorithm>

#include "compiler/ir/module.h"

namespace onnxc::frontend::ops {
namespace {

bool is_true(Value condition) {
  const std::optional<Scalar> known = uniform_value(condition);
  return known && known->as_int() != 0;
}

class LoopBuilder {
 public:
  LoopBuilder(ir::Function& outer, const Values& initial)
      : outer_(outer),
        first_symbol_(outer.module().symbols().size()),
        carried_count_(initial.size()),
        initial_(initial) {
    for (const Value value : initial) types_.push_back(value.type());
  }

  /// Nothing if the body showed that the carried types must be more general.
  std::optional<Values> attempt(Value limit, Value go, const std::function<LoopStep(const LoopBody&)>& build) {
    ir::Function& function = outer_.module().add_function("loop");
    function.set_origins(current_origins(outer_));
    const Value trip = function.add_parameter({ElementType::i64, {}});
    Values state;
    for (const Type& type : types_) state.push_back(function.add_parameter(type));
    Captures captures({&function});
    const LoopStep step = build({function, captures, trip, Values(state.begin(), state.begin() + carried_count_)});
    ONNXC_ASSERT(std::ssize(step.carried) == carried_count_);
    if (step.is_outdated || add_piles(step.stacked)) return std::nullopt;

    Values next = step.carried;
    for (const size_t k : piled_) next.push_back(pile_up(state[next.size()], step.stacked[k]));
    if (generalize(next)) return std::nullopt;

    Values results = {step.go ? as_scalar(step.go) : bool_scalar(function, true)};
    results.insert(results.end(), next.begin(), next.end());
    for (size_t k = 0; k < step.stacked.size(); ++k) {
      if (std::ranges::count(piled_, k) == 0) results.push_back(step.stacked[k]);
    }
    const Dim trips = count_trips(limit, is_true(go) && is_true(results.front()));
    function.set_results(results);
    function.sweep();

    Values operands = {limit, go};
    operands.insert(operands.end(), initial_.begin(), initial_.end());
    operands.insert(operands.end(), captures.arguments().begin(), captures.arguments().end());
    return in_order(outer_.make_results(Loop{&function, std::ssize(types_), trips, binds_}, operands));
  }

 private:
  Dim new_symbol(std::string_view hint) { return binds_.emplace_back(outer_.module().add_symbol(hint)); }

  Dim count_trips(Value limit, bool runs_to_limit) {
    const auto known = known_elements(limit);
    return known && runs_to_limit && known->front().range().min <= largest_dimension ? max(known->front(), 0)
                                                                                     : new_symbol("trips");
  }

  [[nodiscard]] bool is_known_before(const Shape& shape) const {
    return has_only_earlier_symbols(shape, outer_.module(), first_symbol_);
  }

  /// An item whose shape only the body finds out cannot be stacked by the loop, so it is carried as a growing pile.
  bool add_piles(const Values& stacked) {
    const size_t before = piled_.size();
    for (size_t k = 0; k < stacked.size(); ++k) {
      if (std::ranges::count(piled_, k) > 0 || is_known_before(stacked[k].shape())) continue;
      Shape empty = {0};
      Shape general = {new_symbol("trips")};
      for (const Dim& size : stacked[k].shape()) {
        const bool known = is_known_before({size});
        empty.push_back(known ? size : 0);
        general.push_back(known ? size : new_symbol("size"));
      }
      piled_.push_back(k);
      initial_.push_back(zeros(outer_, stacked[k].element(), empty));
      types_.push_back({stacked[k].element(), general});
    }
    return piled_.size() > before;
  }

  static Value pile_up(Value pile, Value item) {
    const Dim used = min(pile.dim(0), 1);
    for (int64_t axis = 0; axis < item.rank(); ++axis) {
      require_equal(pile.function(), used * pile.dim(axis + 1), used * item.dim(axis),
                    "a scan output must keep its shape");
    }
    return concat({regroup(pile, joined({pile.dim(0)}, item.shape())), unsqueeze(item, 0)}, 0);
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
        changed = true;
      }
    }
    return changed;
  }

  /// Moves the piles to their places among the stacked results.
  [[nodiscard]] Values in_order(const Values& results) const {
    Values ordered(results.begin(), results.begin() + carried_count_);
    auto stacked = results.begin() + std::ssize(types_);
    for (size_t k = 0; ordered.size() < results.size(); ++k) {
      const auto pile = std::ranges::find(piled_, k);
      ordered.push_back(pile == piled_.end() ? *stacked++ : results[carried_count_ + (pile - piled_.begin())]);
    }
    return ordered;
  }

  ir::Function& outer_;
  size_t first_symbol_;
  int64_t carried_count_;
  Values initial_;
  std::vector<Type> types_;
  std::vector<size_t> piled_;
  std::vector<Dim> binds_;
};

}  // namespace

bool is_known(Value value) { return value.as<Constant>() || value.as<Dims>(); }

Origins current_origins(ir::Function& function) {
  Origins origins = function.set_origins({});
  function.set_origins(origins);
  return origins;
}

bool has_only_earlier_symbols(const Shape& sizes, const ir::Module& module, size_t count) {
  const auto later = std::span(module.symbols()).subspan(count);
  return std::ranges::all_of(sizes, [&](const Dim& size) {
    const std::vector<Dim> symbols = symbols_in(size);
    return std::ranges::find_first_of(symbols, later) == symbols.end();
  });
}

Value Captures::capture(Value outer, ir::Function& inner) {
  if (is_known(outer)) return inner.make(outer.node().operation());
  const auto [entry, added] = positions_.emplace(outer, inner.parameters().size());
  if (added) {
    arguments_.push_back(outer);
    for (ir::Function* function : functions_) function->add_parameter(outer.type());
  }
  return inner.parameters()[entry->second];
}

Values make_loop(Value limit, Value go, const Values& initial, const std::function<LoopStep(const LoopBody&)>& build) {
  LoopBuilder builder(limit.function(), initial);
  const Value enter = go ? as_scalar(go) : bool_scalar(limit.function(), true);
  while (true) {
    if (std::optional<Values> results = builder.attempt(limit, enter, build)) return *results;
  }
}

}  // namespace onnxc::frontend::ops
