#include "passes/state/keep_in_buffers.h"

#include <algorithm>
#include <map>

#include "compiler/ir/build.h"
#include "compiler/ir/formula.h"
#include "passes/state/lineage.h"

namespace onnxc::passes {
namespace {

using namespace ir;

constexpr std::string_view over_capacity =
    "the state would pass its capacity; rewind or reset it, or compile with a larger --state-capacity";
constexpr std::string_view misfit = "the next value of the state does not have its shape";

/// How a buffer holds a tensor.
struct Layout {
  ElementType element;
  int64_t axis;
  int64_t capacity;

  auto operator<=>(const Layout&) const = default;

  [[nodiscard]] Shape buffer_shape(Shape shape) const {
    if (axis >= 0) shape[axis] = capacity;
    return shape;
  }
};

/// A state on its way through a function.
struct Passage {
  int64_t parameter;
  int64_t result;
  Layout layout;

  auto operator<=>(const Passage&) const = default;
};
using Passages = std::vector<Passage>;

Value conformed(Value buffer, const Shape& shape) {
  require_equal(buffer.function(), product(buffer.shape()), product(shape), misfit);
  return reshape(buffer, shape);
}

/// The tensor of `type` that `buffer` holds.
Value contents(Value buffer, const Layout& layout, const Type& type) {
  const Value whole = conformed(buffer, layout.buffer_shape(type.shape));
  return cast(layout.axis < 0 ? whole : slice(whole, layout.axis, 0, type.shape[layout.axis]), type.element);
}

/// The buffer with `part` in it from position `start` on.
Value written(Value buffer, const Layout& layout, const Dim& start, Value part) {
  Function& function = buffer.function();
  if (layout.axis < 0) return cast(with_shape(part, buffer.shape(), misfit), layout.element);
  Shape shape = buffer.shape();
  shape[layout.axis] = part.dim(layout.axis);
  const Value updates = cast(with_shape(part, shape, misfit), layout.element);
  require_at_most(function, start + shape[layout.axis], layout.capacity, over_capacity);
  Formula positions(function, shape);
  Dim position;
  for (int64_t axis = 0; axis < buffer.rank(); ++axis) {
    position = position * buffer.dim(axis) + positions.index(axis) + (axis == layout.axis ? start : 0);
  }
  return function.make(Scatter{.distinct = true}, {buffer, positions.finish(position), updates});
}

/// Row-major positions in a tensor of `shape`, as positions in its buffer.
Value in_buffer(Value positions, const Layout& layout, const Shape& shape) {
  if (layout.axis < 0) return positions;
  const Dim row = product(std::span(shape).subspan(layout.axis));
  const Dim pitch = product(std::span(shape).subspan(layout.axis + 1)) * layout.capacity;
  const auto as_value = [&](const Dim& size) { return dims(positions.function(), {size}, {}); };
  return positions + positions / as_value(max(row, 1)) * as_value(pitch - row);
}

/// An If binds the sizes of its results, so a result that has moved into a buffer leaves an empty one behind.
Shape empty_with_sizes(Shape shape) {
  shape.emplace_back(0);
  return shape;
}

using Copies = std::map<std::pair<const Function*, Passages>, Function*>;
Function& with_buffers(const Function& source, const Passages& passages, Copies& copies);

/// Copies a function. The copy takes and gives a buffer for each passage, after all else.
class Copier {
 public:
  Copier(const Function& source, const Passages& passages, Copies& copies)
      : source_(source),
        passages_(passages),
        copies_(copies),
        target_(source.module().add_function(source.name() + "_with_state")) {}

  Function& copy() && {
    for (const Value parameter : source_.parameters()) values_[parameter] = target_.add_parameter(parameter.type());
    for (const Passage& passage : passages_) enter(passage);
    for (const auto& node : source_.nodes()) {
      target_.set_origins(node->origins());
      copy(*node);
    }
    target_.set_origins({});
    Values results = copies_of(source_.results());
    for (size_t k = 0; k < passages_.size(); ++k) {
      const Passage& passage = passages_[k];
      const Value result = source_.results()[passage.result];
      const Value given = target_.parameters()[source_.parameters().size() + k];
      results.push_back(lineage_start(result, passage.layout.axis) == passage.parameter
                            ? conformed(buffers_.at(result), given.shape())
                            : written(given, passage.layout, 0, values_.at(result)));
      results[passage.result] =
          reshape(constant(target_, Tensor::zeros(result.element(), {0})), empty_with_sizes(result.shape()));
    }
    target_.set_results(std::move(results));
    target_.sweep();
    return target_;
  }

 private:
  void enter(const Passage& passage) {
    const Value parameter = source_.parameters()[passage.parameter];
    const Layout& layout = passage.layout;
    hold(parameter, target_.add_parameter({layout.element, layout.buffer_shape(parameter.shape())}), layout);
    Value value = source_.results()[passage.result];
    if (lineage_start(value, layout.axis) != passage.parameter) return;
    for (; value != parameter; value = value.operand(continued_operand(value, layout.axis).value()))
      lineage_.emplace(value, layout);
  }

  void hold(Value value, Value buffer, const Layout& layout) {
    buffers_[value] = conformed(buffer, layout.buffer_shape(value.shape()));
    values_[value] = contents(buffer, layout, value.type());
  }

  [[nodiscard]] Values copies_of(Values values) const {
    for (Value& value : values) value = values_.at(value);
    return values;
  }

  void copy(const Node& node) {
    const Values results = node.results();
    const Values operands = copies_of(node.operands());
    if (std::ranges::none_of(results, [&](Value result) { return lineage_.contains(result); })) {
      const Values copied = copy_node(target_, node, operands);
      for (size_t k = 0; k < results.size(); ++k) values_[results[k]] = copied[k];
      return;
    }
    if (!callees_of(node.operation()).empty()) return copy_call(node, operands);
    const Layout& layout = lineage_.at(node.result());
    Value buffer = buffers_.at(node.operand(0));
    if (node.as<Scatter>() != nullptr) {
      const Value positions = in_buffer(operands[1], layout, node.result().shape());
      buffer = target_.make(node.operation(), {buffer, positions, cast(operands[2], layout.element)});
    } else if (node.as<Concat>() != nullptr) {
      const Value added = concat({operands.begin() + 1, operands.end()}, layout.axis);
      buffer = written(buffer, layout, operands[0].dim(layout.axis), added);
    }
    hold(node.result(), buffer, layout);
  }

  void copy_call(const Node& node, Values operands) {
    Operation operation = node.operation();
    auto* branch = std::get_if<If>(&operation);
    Passages passages;
    for (const Value result : node.results()) {
      const auto layout = lineage_.find(result);
      if (layout == lineage_.end()) continue;
      const size_t operand = continued_operand(result, layout->second.axis).value();
      passages.push_back({static_cast<int64_t>(operand) - (branch != nullptr ? 1 : 0), result.index(), layout->second});
      operands.push_back(buffers_.at(node.operand(operand)));
      if (branch == nullptr) continue;
      branch->results[result.index()].shape = empty_with_sizes(result.shape());
      branch->results.push_back(operands.back().type());
    }
    for (Function** callee : callees_of(operation)) *callee = &with_buffers(**callee, passages, copies_);
    const Values copied = target_.make_results(std::move(operation), std::move(operands));
    for (const Value result : node.results()) values_[result] = copied[result.index()];
    for (size_t k = 0; k < passages.size(); ++k) {
      hold(node.result(static_cast<int>(passages[k].result)), copied[node.types().size() + k], passages[k].layout);
    }
  }

  const Function& source_;
  const Passages& passages_;
  Copies& copies_;
  Function& target_;
  ValueMap<Value> values_;
  ValueMap<Value> buffers_;
  ValueMap<Layout> lineage_;
};

Function& with_buffers(const Function& source, const Passages& passages, Copies& copies) {
  Function*& copy = copies[{&source, passages}];
  if (copy == nullptr) copy = &Copier(source, passages, copies).copy();
  return *copy;
}

}  // namespace

bool keep_in_buffers(ir::Module& module, std::span<RetainedTensor> states) {
  const int64_t first_input = std::ssize(module.input_names) - std::ssize(states);
  const int64_t first_output = std::ssize(module.output_names) - std::ssize(states);
  Passages passages;
  for (int64_t k = 0; k < std::ssize(states); ++k) {
    RetainedTensor& state = states[k];
    state.shape = module.entry->parameters()[first_input + k].shape();
    state.next_shape = module.entry->results()[first_output + k].shape();
    state.parameter = state.has_buffer ? std::ssize(module.input_names) : first_input + k;
    if (state.axis >= 0) require_at_most(*module.entry, state.next_shape[state.axis], state.capacity, over_capacity);
    if (!state.has_buffer) continue;
    passages.push_back({first_input + k, first_output + k, {state.element, state.axis, state.capacity}});
    module.input_names.push_back(state.name + "[buffer]");
  }
  if (passages.empty()) return !states.empty();
  Copies copies;
  module.entry = &with_buffers(*module.entry, passages, copies);
  Values results = module.entry->results();
  for (size_t k = 0; k < passages.size(); ++k) results[passages[k].result] = results[module.output_names.size() + k];
  results.resize(module.output_names.size());
  module.entry->set_results(std::move(results));
  module.entry->sweep();
  module.remove_unused_functions();
  return true;
}

}  // namespace onnxc::passes
