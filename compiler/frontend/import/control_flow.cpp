#include "compiler/frontend/import/control_flow.h"

#include <algorithm>
#include <limits>

#include "compiler/frontend/import/branches.h"
#include "compiler/frontend/import/flex_attention.h"
#include "compiler/frontend/ops/containers.h"
#include "compiler/frontend/ops/region.h"
#include "compiler/support/text.h"

namespace onnxc::frontend::ops {
namespace {

/// A short loop that carries sequences or optionals is unrolled, which keeps their lengths and shapes known.
constexpr int64_t most_unrolled_trips = 64;
/// One carried value may pass its new rank on to another in each trip.
constexpr int64_t most_peeled_trips = 4;

/// The graph of a node that loops.
class Body {
 public:
  /// Trips that are translated in place count from `first_trip`.
  Body(Importer& importer, Scope& scope, const Op& op, int64_t first_trip = 0)
      : importer_(importer), scope_(scope), graph_(*op.required<Subgraph>("body")), next_trip_(first_trip) {}

  [[nodiscard]] int64_t output_count() const { return std::ssize(graph_.outputs); }
  /// The element type that the body declares for a tensor that it gives.
  [[nodiscard]] ElementType output_element(int64_t k) const {
    const std::optional<ElementType> element = graph_.outputs[k].type.element_type();
    if (!element) fail("the body does not declare the type of output {}", k);
    return *element;
  }
  /// A Loop's counter or condition, which is a scalar unless the body declares otherwise.
  [[nodiscard]] Value as_declared(size_t k, Value scalar) const {
    const std::vector<const ValueInfo*> inputs = fed_inputs(graph_);
    const bool has_axes = k < inputs.size() && inputs[k]->type.shape;
    return has_axes ? regroup(scalar, Shape(inputs[k]->type.shape.value().size(), 1)) : scalar;
  }
  [[nodiscard]] bool may_unroll(int64_t trips) const { return importer_.claim_unrolled_trips(trips); }
  Values make_loop(Value limit, Value go, const Values& initial, const BuildTrip& build) const {
    return importer_.make_loop(graph_, limit, go, initial, build);
  }
  /// `loop` is null to translate the graph in place.
  Items run(const LoopBody* loop, const Items& inputs) const {
    const size_t expected = fed_inputs(graph_).size();
    if (inputs.size() != expected) fail("the body takes {} inputs, but is given {}", expected, inputs.size());
    Scope inner(scope_, loop ? loop->function : scope_.function(), loop ? &loop->captures : nullptr);
    inner.set_trip(loop ? loop->trip : int_scalar(scope_.function(), next_trip_++));
    return importer_.import_graph(inner, graph_, inputs);
  }

 private:
  Importer& importer_;
  Scope& scope_;
  const Graph& graph_;
  mutable int64_t next_trip_;
};

Values tensors(const Items& items, int64_t first, int64_t last) {
  Values values;
  for (int64_t k = first; k < last; ++k) values.push_back(items[k].tensor());
  return values;
}

template <class Carried>
Items loop_inputs(const Body& body, Value trip, const Carried& carried) {
  Items inputs = {body.as_declared(0, trip), body.as_declared(1, bool_scalar(trip.function(), true))};
  inputs.insert(inputs.end(), carried.begin(), carried.end());
  return inputs;
}

/// Nothing if it turns out that the number of trips depends on data.
std::optional<Items> unroll_loop(const Body& body, Value limit, Value go, Items carried) {
  const std::optional<Scalar> trips = uniform_value(limit);
  if (!trips || trips->as_int() > most_unrolled_trips || !body.may_unroll(trips->as_int())) return std::nullopt;
  const int64_t count = std::ssize(carried);
  std::vector<Values> stacks(body.output_count() - 1 - count);
  for (int64_t trip = 0; trip < trips->as_int(); ++trip) {
    if (go && !uniform_value(go)) return std::nullopt;
    if (go && uniform_value(go).value().as_int() == 0) break;
    const Items outputs = body.run(nullptr, loop_inputs(body, int_scalar(limit.function(), trip), carried));
    go = outputs.front().tensor();
    std::copy_n(outputs.begin() + 1, count, carried.begin());
    for (size_t k = 0; k < stacks.size(); ++k) stacks[k].push_back(unsqueeze(outputs[1 + count + k].tensor(), 0));
  }
  for (const Values& stack : stacks) {
    if (stack.empty()) return std::nullopt;
    carried.emplace_back(concat(stack, 0));
  }
  return carried;
}

/// Carries items of any kind through a loop, as their tensors.
class Carrier {
 public:
  Carrier(ir::Function& function, Items initial) : forms_(std::move(initial)) {
    for (Item& item : forms_) item = in_form_of(function, item, common_form(item, item));
  }

  [[nodiscard]] Values initial() const { return parts_of(forms_); }
  /// Whether the last next() showed the tensors of a sequence to have other sizes than the body was told.
  [[nodiscard]] bool has_learned() const { return has_learned_; }
  Values next(ir::Function& function, Items items) {
    has_learned_ = false;
    for (size_t k = 0; k < forms_.size(); ++k) {
      items[k] = in_form_of(function, items[k], forms_[k]);
      if (items[k].kind != forms_[k].kind)
        fail("carried value {} changes from {} to {}", k, forms_[k].describe(), items[k].describe());
      if (items[k].item_rank) forms_[k].item_rank = items[k].item_rank;
      const std::optional<Ints> sizes = common_sizes(forms_[k].item_sizes, items[k].item_sizes);
      has_learned_ |= std::exchange(forms_[k].item_sizes, sizes) != sizes;
    }
    items.resize(forms_.size());
    return parts_of(items);
  }
  /// The carried items, and then any tensors that are left.
  [[nodiscard]] Items items_of(const Values& parts) const {
    Items items = forms_;
    auto part = parts.begin();
    for (Item& item : items) {
      for (Value& value : item.values) value = *part++;
    }
    items.insert(items.end(), part, parts.end());
    return items;
  }

 private:
  static Values parts_of(const Items& items) {
    Values parts;
    for (const Item& item : items) parts.insert(parts.end(), item.values.begin(), item.values.end());
    return parts;
  }

  Items forms_;
  bool has_learned_ = false;
};

/// Translates a Loop. For as long as a trip changes the rank of a carried value, that trip is taken out of the loop.
class LoopImporter {
 public:
  LoopImporter(Importer& importer, const Op& op, const Graph& graph, size_t position)
      : importer_(importer), op_(op), graph_(graph), position_(position) {}

  /// What the trips so far have left.
  struct Progress {
    int64_t trips = 0;
    Value limit;
    /// Null to go on.
    Value go;
    Items carried;
    /// Empty before the first trip.
    Values stacked;
  };

  /// Defines the outputs, and returns the position of the next node.
  size_t finish(Scope& scope, const Progress& done) {
    // NOLINTNEXTLINE(clang-analyzer-deadcode.DeadStores): it is read after an exception.
    const int64_t nodes_before = importer_.nodes_imported();
    try {
      define_outputs(scope, remaining_trips(scope, done));
      return position_ + 1;
    } catch (const RankChange& change) {
      if (done.trips == most_peeled_trips) fail("{}, and keeps changing its rank", change.message);
    }
    importer_.forks().count_copies(importer_.nodes_imported() - nodes_before);
    Value goes_on = is_below(int_scalar(scope.function(), done.trips), done.limit);
    if (done.go) goes_on = both(goes_on, as_scalar(done.go));
    const auto import_side = [&](Scope& inner, size_t side) {
      const Progress here = captured(inner, done);
      if (side == 0) return finish(inner, after_one_trip(inner, here));
      define_outputs(inner, here);
      return position_ + 1;
    };
    if (const std::optional<Scalar> known = uniform_value(goes_on); known && known->as_int() != 0)
      return import_side(scope, 0);
    return import_fork(importer_, scope, graph_, position_,
                       {.condition = goes_on,
                        .import_side = import_side,
                        .side_names = {fmt::format("with more than {}", counted(done.trips, "trip")),
                                       fmt::format("with {}", counted(done.trips, "trip"))},
                        .rare_side = 1});
  }

 private:
  struct RankChange : std::exception {
    explicit RankChange(std::string text) : message(std::move(text)) {}
    std::string message;
  };

  static Progress captured(Scope& scope, Progress done) {
    for (Value* value : {&done.limit, &done.go}) *value = *value ? scope.capture(*value) : Value();
    for (Value& stack : done.stacked) stack = scope.capture(stack);
    for (Item& item : done.carried) {
      for (Value& part : item.values) part = scope.capture(part);
    }
    return done;
  }

  static Values on_top_of(const Values& earlier, Values stacks) {
    for (size_t k = 0; k < earlier.size(); ++k) stacks[k] = concat({earlier[k], stacks[k]}, 0);
    return stacks;
  }

  Progress remaining_trips(Scope& scope, Progress done) const {
    const Body body(importer_, scope, op_);
    const int64_t count = std::ssize(done.carried);
    Carrier carrier(scope.function(), done.carried);
    const Value limit = done.trips == 0 ? done.limit : done.limit - int_scalar(scope.function(), done.trips);
    done.carried = carrier.items_of(body.make_loop(limit, done.go, carrier.initial(), [&](LoopBody loop) {
      if (done.trips > 0) loop.trip = loop.trip + int_scalar(loop.function, done.trips);
      const Items before = carrier.items_of(loop.carried);
      const Items outputs = body.run(&loop, loop_inputs(body, loop.trip, before));
      for (int64_t k = 0; k < count; ++k) {
        const Item& after = outputs[1 + k];
        if (before[k].is_tensor() && after.is_tensor() && before[k].tensor().rank() != after.tensor().rank())
          throw RankChange(
              fmt::format("carried value {} changes from {} to {}", k, before[k].describe(), after.describe()));
      }
      return LoopStep{carrier.next(loop.function, {outputs.begin() + 1, outputs.end()}),
                      tensors(outputs, 1 + count, body.output_count()), outputs.front().tensor(),
                      carrier.has_learned()};
    }));
    done.stacked = on_top_of(done.stacked, tensors(done.carried, count, std::ssize(done.carried)));
    done.carried.resize(count);
    return done;
  }

  Progress after_one_trip(Scope& scope, const Progress& done) {
    const Body body(importer_, scope, op_, done.trips);
    const int64_t count = std::ssize(done.carried);
    const Items outputs = body.run(nullptr, loop_inputs(body, int_scalar(scope.function(), done.trips), done.carried));
    Values rows = tensors(outputs, 1 + count, body.output_count());
    row_types_.clear();
    for (Value& row : rows) {
      row_types_.push_back(row.type());
      row = unsqueeze(row, 0);
    }
    return {done.trips + 1, done.limit, outputs.front().tensor(),
            Items(outputs.begin() + 1, outputs.begin() + 1 + count), on_top_of(done.stacked, rows)};
  }

  void define_outputs(Scope& scope, const Progress& done) const {
    Items items = done.carried;
    items.insert(items.end(), done.stacked.begin(), done.stacked.end());
    for (size_t k = done.stacked.size(); k < row_types_.size(); ++k) {
      Shape shape = {0};
      for (const Dim& size : row_types_[k].shape) shape.push_back(size.is_constant() ? size : 0);
      items.emplace_back(zeros(scope.function(), row_types_[k].element, shape));
    }
    scope.define_outputs(graph_.nodes[position_], items);
  }

  Importer& importer_;
  const Op& op_;
  const Graph& graph_;
  size_t position_;
  /// Of what a trip adds to the stacks, for the empty stacks of a loop that takes none.
  std::vector<Type> row_types_;
};

size_t import_loop(Importer& importer, Scope& scope, Op& op, const Graph& graph, size_t position) {
  const Body body(importer, scope, op);
  const Value given = op.optional_input(0);
  const Value limit =
      given ? cast(as_scalar(given), ElementType::i64) : scalar(op.function(), Scalar::highest(ElementType::i64));
  const Value go = op.optional_input(1);
  Items initial;
  for (size_t k = 2; k < op.input_count(); ++k) initial.push_back(op.item(k));
  const int64_t count = std::ssize(initial);
  if (body.output_count() <= count) fail("the body must give a condition and {}", counted(count, "carried value"));
  if (!std::ranges::all_of(initial, &Item::is_tensor)) {
    if (const std::optional<Items> unrolled = unroll_loop(body, limit, go, initial)) {
      scope.define_outputs(graph.nodes[position], *unrolled);
      return position + 1;
    }
  }
  return LoopImporter(importer, op, graph, position).finish(scope, {.limit = limit, .go = go, .carried = initial});
}

Ints scan_settings(const Op& op, std::string_view name, int64_t count) {
  Ints values = op.attribute(name, Ints(count, 0));
  if (std::ssize(values) != count) fail("attribute {} must have {}", quote(name), counted(count, "value"));
  return values;
}

Values scan(const Body& body, const Op& op, const Values& inputs) {
  const int64_t scanned_count = op.required<int64_t>("num_scan_inputs");
  const int64_t count = std::ssize(inputs) - scanned_count;
  if (scanned_count < 1 || count < 0 || body.output_count() < count)
    fail("attribute \"num_scan_inputs\" does not fit the inputs");
  const Ints axes = scan_settings(op, "scan_input_axes", scanned_count);
  const Ints backward = scan_settings(op, op.opset() < 9 ? "directions" : "scan_input_directions", scanned_count);
  Values scanned;
  for (int64_t k = 0; k < scanned_count; ++k) {
    const Value moved = move_axis(inputs[count + k], axes[k], 0);
    scanned.push_back(backward[k] != 0 ? reversed(moved, 0) : moved);
    require_equal(moved.function(), moved.dim(0), scanned.front().dim(0), "the scanned inputs must be equally long");
  }
  const Value limit = int_scalar(scanned.front().function(), scanned.front().dim(0));
  Values results = body.make_loop(limit, {}, Values(inputs.begin(), inputs.begin() + count), [&](const LoopBody& loop) {
    Items items(loop.carried.begin(), loop.carried.end());
    for (const Value input : scanned) items.emplace_back(gather(loop.capture(input), loop.trip, 0));
    const Items outputs = body.run(&loop, items);
    return LoopStep{tensors(outputs, 0, count), tensors(outputs, count, body.output_count()), {}};
  });
  const Ints output_axes = scan_settings(op, "scan_output_axes", body.output_count() - count);
  const Ints prepends = scan_settings(op, "scan_output_directions", body.output_count() - count);
  for (size_t k = 0; k < output_axes.size(); ++k) {
    Value& stack = results[count + k];
    stack = move_axis(prepends[k] != 0 ? reversed(stack, 0) : stack, 0, output_axes[k]);
  }
  return results;
}

/// In opset 8, every input and output has a batch axis in front.
Values batched_scan(Importer& importer, Scope& scope, Op& op) {
  if (op.optional_input(0)) unimplemented("sequence_lens is not supported");
  const Values inputs = op.inputs(1);
  for (const Value input : inputs) require_rank_at_least(input, 1);
  return make_loop(int_scalar(op.function(), inputs.front().dim(0)), {}, {}, [&](const LoopBody& loop) {
    Values items;
    for (const Value input : inputs) items.push_back(gather(loop.capture(input), loop.trip, 0));
    Scope inner(scope, loop.function, &loop.captures);
    inner.set_trip(loop.trip);
    return LoopStep{{}, scan(Body(importer, inner, op), op, items), {}};
  });
}

Items map_lists(const Body& body, const Items& inputs) {
  std::vector<Values> lists(body.output_count());
  for (size_t position = 0; position < inputs.front().values.size(); ++position) {
    Items items = inputs;
    for (Item& item : items) item = is_sequence(item) ? item.values[position] : item;
    const Items outputs = body.run(nullptr, items);
    for (size_t k = 0; k < outputs.size(); ++k) lists[k].push_back(outputs[k].tensor());
  }
  Items results;
  for (const Values& list : lists) results.push_back(Item::sequence(list));
  return results;
}

Items sequence_map(const Body& body, Op& op) {
  ir::Function& function = op.function();
  const Dim length = length_of(op.item(0));
  Items inputs;
  for (size_t k = 0; k < op.input_count(); ++k) {
    if (is_sequence(inputs.emplace_back(op.item(k))))
      require_equal(function, length_of(inputs[k]), length, "the sequences must be equally long");
  }
  if (length != 0 && std::ranges::count(inputs, Item::Kind::packed_sequence, &Item::kind) == 0)
    return map_lists(body, inputs);
  Items initial;
  for (int64_t k = 0; k < body.output_count(); ++k) initial.push_back(empty_packed(function, body.output_element(k)));
  if (length == 0) return initial;
  for (Item& input : inputs) input = is_sequence(input) ? packed(function, input) : input;
  Carrier carrier(function, initial);
  return carrier.items_of(make_loop(int_scalar(function, length), {}, carrier.initial(), [&](const LoopBody& loop) {
    Items items = inputs;
    for (Item& item : items) {
      for (Value& part : item.values) part = loop.capture(part);
      if (is_sequence(item)) item = item_at(item, loop.trip);
    }
    const Items outputs = body.run(&loop, items);
    Items longer = carrier.items_of(loop.carried);
    for (size_t k = 0; k < longer.size(); ++k) longer[k] = with_item(longer[k], outputs[k].tensor());
    return LoopStep{carrier.next(loop.function, longer), {}, {}};
  }));
}

Results import_repetition(Importer& importer, Scope& scope, Op& op, std::string_view op_type) {
  const Body body(importer, scope, op);
  if (op_type == "SequenceMap") return sequence_map(body, op);
  return op.opset() >= 9 ? scan(body, op, op.inputs()) : batched_scan(importer, scope, op);
}

}  // namespace
}  // namespace onnxc::frontend::ops

namespace onnxc::frontend {

size_t import_control_flow(Importer& importer, Scope& scope, ops::Op& op, const Graph& graph, size_t position) {
  const Node& node = graph.nodes[position];
  if (node.op_type == "If") return import_if(importer, scope, op, graph, position);
  if (node.op_type == "Loop") return ops::import_loop(importer, scope, op, graph, position);
  const ops::Results results = node.op_type == "FlexAttention"
                                   ? import_flex_attention(importer, scope, op)
                                   : ops::import_repetition(importer, scope, op, node.op_type);
  scope.define_outputs(node, results.items);
  return position + 1;
}

}  // namespace onnxc::frontend
