#include "compiler/frontend/import/control_flow.h"

#include <algorithm>
#include <limits>

#include "compiler/frontend/ops/region.h"
#include "compiler/support/text.h"

namespace onnxc::frontend::ops {
namespace {

/// A loop over sequences is unrolled, so its code grows with each trip.
constexpr int64_t most_unrolled_trips = 4096;

/// The graph of a node that loops.
class Body {
 public:
  Body(Importer& importer, Scope& scope, const Op& op)
      : importer_(importer), scope_(scope), graph_(*op.required<Subgraph>("body")) {}

  [[nodiscard]] int64_t output_count() const { return std::ssize(graph_.outputs); }
  /// `loop` is null to translate the graph in place.
  Items run(const LoopBody* loop, const Items& inputs) const {
    const size_t expected = fed_inputs(graph_).size();
    if (inputs.size() != expected) fail("the body takes {} inputs, but is given {}", expected, inputs.size());
    Scope inner(scope_, loop ? loop->function : scope_.function(), loop ? &loop->captures : nullptr);
    return importer_.import_graph(inner, graph_, inputs);
  }

 private:
  Importer& importer_;
  Scope& scope_;
  const Graph& graph_;
};

Values tensors(const Items& items, int64_t first, int64_t last) {
  Values values;
  for (int64_t k = first; k < last; ++k) values.push_back(items[k].tensor());
  return values;
}

template <class Carried>
Items loop_inputs(Value trip, const Carried& carried) {
  Items inputs = {trip, bool_scalar(trip.function(), true)};
  inputs.insert(inputs.end(), carried.begin(), carried.end());
  return inputs;
}

bool known_condition(Value go) {
  const std::optional<Scalar> known = uniform_value(go);
  if (!known)
    fail("a loop that carries a sequence or an optional must have a trip count that is known at compile time");
  return known->as_int() != 0;
}

Items unroll_loop(const Body& body, Value limit, Value go, Items carried) {
  const int64_t count = std::ssize(carried);
  std::vector<Values> stacks(body.output_count() - 1 - count);
  for (int64_t trip = 0;
       known_condition(is_below(int_scalar(limit.function(), trip), limit)) && (!go || known_condition(go)); ++trip) {
    if (trip == most_unrolled_trips) fail("a loop that carries a sequence exceeds the limit of {} trips", trip);
    const Items outputs = body.run(nullptr, loop_inputs(int_scalar(limit.function(), trip), carried));
    go = outputs.front().tensor();
    std::copy_n(outputs.begin() + 1, count, carried.begin());
    for (size_t k = 0; k < stacks.size(); ++k) stacks[k].push_back(unsqueeze(outputs[1 + count + k].tensor(), 0));
  }
  for (const Values& stack : stacks) {
    if (stack.empty()) fail("a loop that carries a sequence and has scan outputs must run at least once");
    carried.emplace_back(concat(stack, 0));
  }
  return carried;
}

Results import_loop(const Body& body, Op& op) {
  const Value given = op.optional_input(0);
  const Value limit =
      given ? cast(as_scalar(given), ElementType::i64) : scalar(op.function(), Scalar::highest(ElementType::i64));
  Items initial;
  for (size_t k = 2; k < op.input_count(); ++k) initial.push_back(op.item(k));
  const int64_t count = std::ssize(initial);
  if (body.output_count() <= count) fail("the body must give a condition and {}", counted(count, "carried value"));
  if (std::ranges::count(initial, Item::Kind::tensor, &Item::kind) < count)
    return unroll_loop(body, limit, op.optional_input(1), initial);
  return make_loop(limit, op.optional_input(1), tensors(initial, 0, count), [&](const LoopBody& loop) {
    const Items outputs = body.run(&loop, loop_inputs(loop.trip, loop.carried));
    return LoopStep{tensors(outputs, 1, 1 + count), tensors(outputs, 1 + count, body.output_count()),
                    outputs.front().tensor()};
  });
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
  Values results = make_loop(limit, {}, Values(inputs.begin(), inputs.begin() + count), [&](const LoopBody& loop) {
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
  if (op.optional_input(0)) fail("sequence_lens is not supported");
  const Values inputs = op.inputs(1);
  for (const Value input : inputs) require_rank_at_least(input, 1);
  return make_loop(int_scalar(op.function(), inputs.front().dim(0)), {}, {}, [&](const LoopBody& loop) {
    Values items;
    for (const Value input : inputs) items.push_back(gather(loop.capture(input), loop.trip, 0));
    Scope inner(scope, loop.function, &loop.captures);
    return LoopStep{{}, scan(Body(importer, inner, op), op, items), {}};
  });
}

Items sequence_map(const Body& body, Op& op) {
  const size_t length = op.sequence(0).size();
  Items results(body.output_count(), Item::sequence({}));
  for (size_t position = 0; position < length; ++position) {
    Items inputs;
    for (size_t k = 0; k < op.input_count(); ++k) {
      const Item item = op.item(k);
      if (item.kind == Item::Kind::sequence && item.values.size() != length) fail("the sequences must be equally long");
      inputs.push_back(item.kind == Item::Kind::sequence ? item.values[position] : item);
    }
    const Items outputs = body.run(nullptr, inputs);
    for (size_t k = 0; k < outputs.size(); ++k) results[k].values.push_back(outputs[k].tensor());
  }
  return results;
}

Results import_repetition(Importer& importer, Scope& scope, Op& op, std::string_view op_type) {
  const Body body(importer, scope, op);
  if (op_type == "Loop") return import_loop(body, op);
  if (op_type == "SequenceMap") return sequence_map(body, op);
  return op.opset() >= 9 ? scan(body, op, op.inputs()) : batched_scan(importer, scope, op);
}

}  // namespace
}  // namespace onnxc::frontend::ops

namespace onnxc::frontend {

size_t import_control_flow(Importer& importer, Scope& scope, ops::Op& op, const Graph& graph, size_t position) {
  const Node& node = graph.nodes[position];
  if (node.op_type == "If") return import_if(importer, scope, op, graph, position);
  scope.define_outputs(node, ops::import_repetition(importer, scope, op, node.op_type).items);
  return position + 1;
}

}  // namespace onnxc::frontend
