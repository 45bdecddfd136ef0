#include "passes/state/describe_state.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "passes/state/lineage.h"
#include "passes/state/rewinding.h"
#include "passes/state/sites.h"

namespace onnxc::passes {
namespace {

/// What a module says about its symbols.
class Symbols {
 public:
  Symbols(const ir::Module& module, int64_t fed_inputs) {
    for (const ir::Value input : std::span(module.entry->parameters()).first(fed_inputs)) {
      fed_.insert(input.shape().begin(), input.shape().end());
    }
    for (const ir::Function* function : module.functions()) {
      for (const auto& node : function->nodes()) {
        if (const auto* check = node->as<ir::Check>(); check != nullptr && !check->at_most)
          equalities_.push_back(check);
        for (const Dim& symbol : ir::symbols_bound_by(node->operation())) binders_[symbol] = node.get();
      }
    }
  }

  /// Whether the inputs that the caller feeds give this size as it stands.
  [[nodiscard]] bool is_given(const Dim& dim) const { return dim.is_constant() || fed_.contains(dim); }

  [[nodiscard]] std::optional<Dim> given_equal(const Dim& symbol) const {
    for (const ir::Check* check : equalities_) {
      // A Concat multiplies both sides by whether the part is empty.
      for (const auto& [own, other] : {std::tie(check->left, check->right), std::tie(check->right, check->left)}) {
        const Dim factor = floor_div(own, symbol);
        const Dim given = floor_div(other, factor);
        if (factor * symbol == own && factor * given == other && factor.range().max == 1 && is_given(given))
          return given;
      }
    }
    return std::nullopt;
  }

  /// Whether `next` may be `size` and more. A size that is read from data may be anything.
  [[nodiscard]] bool may_grow_from(const Dim& next, const Dim& size) const {
    if (size.is_constant() || next == size) return false;
    return std::ranges::any_of(symbols_in(next), [&](const Dim& symbol) {
      const auto binder = binders_.find(symbol);
      if (binder == binders_.end()) return symbol == size;
      const auto* branch = binder->second->as<ir::If>();
      if (branch == nullptr) return !fed_.contains(size);
      return std::ranges::any_of(alternatives(*branch, symbol),
                                 [&](const Dim& dim) { return may_grow_from(dim, size); });
    });
  }

 private:
  std::unordered_set<Dim, DimHash> fed_;
  std::vector<const ir::Check*> equalities_;
  std::unordered_map<Dim, const ir::Node*, DimHash> binders_;
};

void require_fit(ir::Value input, ir::Value output, const std::string& output_name) {
  bool fits = input.element() == output.element() && input.rank() == output.rank();
  for (int64_t axis = 0; fits && axis < input.rank(); ++axis) {
    const Range next = output.dim(axis).range();
    fits =
        !input.dim(axis).is_constant() || (next.min <= input.dim(axis).value() && input.dim(axis).value() <= next.max);
  }
  if (fits) return;
  throw UserError(fmt::format("it is {}, and its next value {} is {}", input.type().to_string(), quote(output_name),
                              output.type().to_string()),
                  "state keeps its type and rank, and can grow only along an axis that the model leaves dynamic");
}

/// Nothing if the size is up to the user.
std::optional<Dim> first_size(const Symbols& symbols, const Dim& size, const Dim& next, bool grows) {
  if (symbols.is_given(size)) return size;
  if (grows) return 0;
  if (next == size) return symbols.given_equal(size);
  return symbols.is_given(next) ? next : Dim(0);
}

/// Exporters name a cache's length like that of an input, or of another cache, though it starts empty beside them.
std::vector<StateAxis> find_tied_axes(const ir::Module& module, const Symbols& symbols,
                                      std::span<const RetainedTensor> states) {
  const auto inputs = std::span(module.entry->parameters()).last(states.size());
  const auto outputs = std::span(module.entry->results()).last(states.size());
  std::vector<StateAxis> tied;
  Shape lengths;
  for (int64_t k = 0; k < std::ssize(states); ++k) {
    const int64_t axis = states[k].axis;
    if (axis < 0 || (outputs[k].as<ir::Concat>() == nullptr && !lineage_start(outputs[k], axis))) continue;
    lengths.push_back(inputs[k].dim(axis));
    if (symbols.is_given(lengths.back())) tied.emplace_back(k, axis);
  }
  for (int64_t k = 0; k < std::ssize(states); ++k) {
    if (!may_be_placeholder(outputs[k])) continue;
    // The first axis is the batch, which is 0 in a placeholder, and is the inputs' in any other value.
    for (int64_t axis = 1; axis < inputs[k].rank(); ++axis) {
      const Dim& size = inputs[k].dim(axis);
      if (size.is_constant() || size == outputs[k].dim(axis) || axis == states[k].axis) continue;
      if (symbols.is_given(size) || std::ranges::count(lengths, size) > 0) tied.emplace_back(k, axis);
    }
  }
  return tied;
}

}  // namespace

StateDescription describe_state(const ir::Module& module, const StateRequest& request) {
  StateDescription description;
  const int64_t count = std::ssize(request.elements);
  if (count == 0) return description;
  const int64_t first_input = std::ssize(module.input_names) - count;
  const int64_t first_output = std::ssize(module.output_names) - count;
  const Symbols symbols(module, first_input - request.loaded_inputs);
  for (int64_t k = 0; k < count; ++k) {
    const ir::Value input = module.entry->parameters()[first_input + k];
    const ir::Value output = module.entry->results()[first_output + k];
    RetainedTensor state{.name = module.input_names[first_input + k],
                         .element = request.elements[k].value_or(input.element()),
                         .capacity = request.capacity};
    with_context([&] { return "state " + quote(state.name); },
                 [&] { require_fit(input, output, module.output_names[first_output + k]); });
    for (int64_t axis = 0; axis < input.rank(); ++axis) {
      const bool grows = symbols.may_grow_from(output.dim(axis), input.dim(axis));
      if (grows && state.axis < 0) state.axis = axis;
      const std::optional<Dim> size = first_size(symbols, input.dim(axis), output.dim(axis), grows);
      if (!size) description.unsized_axes.emplace_back(k, axis);
      if (size && size->is_constant() && *size == output.dim(axis) && *size != input.dim(axis) &&
          symbols.given_equal(input.dim(axis)) == size)
        description.fixed_axes.emplace_back(k, axis);
      state.first_shape.push_back(size.value_or(input.dim(axis)));
    }
    const bool has_lineage = lineage_start(output, state.axis) == first_input + k;
    state.has_buffer = has_lineage && (state.axis >= 0 || state.element != input.element());
    state.ignores_empty =
        state.axis < 0 && (may_be_placeholder(output) || std::ranges::count(state.first_shape, Dim(0)) > 0);
    description.states.push_back(std::move(state));
  }
  description.tied_axes = find_tied_axes(module, symbols, description.states);
  decide_rewinding(module, description.states);
  return description;
}

}  // namespace onnxc::passes
