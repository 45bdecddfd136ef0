#include "passes/lower/layouts.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/decompose.h"
#include "compiler/ir/formula.h"
#include "passes/analysis/load_indices.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// A function with some parameters and results channels-last, which stands in for the original.
struct ChannelsLastCopy {
  Function* function = nullptr;
  std::vector<bool> parameters;
  std::vector<bool> results;
};
using ChannelsLastCopies = std::unordered_map<const Function*, ChannelsLastCopy>;

Ints to_channels_first(int64_t rank) { return inverse_permutation(to_channels_last(rank)); }

bool is_transpose(Value value, Ints (*order)(int64_t)) {
  const auto* op = value.as<Transpose>();
  return op != nullptr && value.rank() >= 3 && op->order == order(value.rank());
}

Value channels_first(Value x) { return transpose(x, to_channels_first(x.rank())); }
Value channels_last(Value x) {
  return is_transpose(x, to_channels_first) ? x.operand(0) : transpose(x, to_channels_last(x.rank()));
}

/// Whether `node` should be computed channels-last because `operand` is.
bool follows(const Node& node, Value operand) {
  if (is_quantization(node.operation())) return operand == node.operand(0);
  if (!is_any_of<Map, Compute, Concat, Pad, Slice, Reduce, Normalize>(node.operation())) return false;
  if (operand.rank() != node.result().rank()) return false;
  // A small operand that is broadcast does not decide.
  return node.as<Map>() == nullptr || operand.shape() == node.result().shape();
}

Value compute_channels_last(const Node& node) {
  const bool ready = node.as<Compute>() != nullptr;
  const Value original = ready ? node.result() : decompose(node.function(), node.operation(), node.operands()).value();
  const auto* compute = original.as<Compute>();
  if (compute == nullptr) return original;
  const Ints order = to_channels_last(original.rank());
  Formula formula(node.function(), permuted(original.shape(), order));
  const Expr element = at_index(compute->element, permuted(formula.index(), inverse_permutation(order)));
  // Reading through the transposes here, rather than leaving that to fusion, lets them die.
  return channels_first(formula.finish(rewrite_loads(element, [&](const Expr& load, const IndicesIn& indices_in) {
    const Value operand = original.operand(load.operand());
    const Expr& position = load.argument(0);
    if (!is_transpose(operand, to_channels_first) || position.kind() != Expr::Kind::dim) {
      return formula.read_flat(operand, position);
    }
    return formula.read(operand.operand(0), permuted(indices_in(operand.shape()), to_channels_last(operand.rank())));
  })));
}

/// A node that only picks, repeats or respells along axes, on the channels-last form of its first operand. Their
/// formulas would have positions that cannot be taken apart. Empty for any other node.
Value moved_channels_last(const Node& node, const std::vector<Check>& checks) {
  const Value x = node.operand(0);
  if (!is_transpose(x, to_channels_first) || node.types().size() != 1 || node.result().rank() != x.rank()) return {};
  const Ints order = to_channels_last(x.rank());
  const Shape shape = permuted(node.result().shape(), order);
  const auto is_equal = [&](const Dim& a, const Dim& b) {
    return a == b || std::ranges::any_of(checks, [&](const Check& check) {
             return !check.at_most && ((check.left == a && check.right == b) || (check.left == b && check.right == a));
           });
  };
  Values operands = node.operands();
  operands[0] = x.operand(0);
  const auto made = [&](Operation operation) {
    return channels_first(x.function().make(std::move(operation), operands));
  };
  if (const auto* op = node.as<Gather>()) return made(Gather{inverse_permutation(order)[op->axis]});
  if (const auto* op = node.as<ArgReduce>())
    return made(ArgReduce{op->kind, inverse_permutation(order)[op->axis], op->last});
  // Not every TopK has a kernel for an axis other than the last.
  if (const auto* op = node.as<TopK>(); op != nullptr && op->axis == 1)
    return made(TopK{x.rank() - 1, op->count, op->descending});
  if (const auto* op = node.as<Resample>()) {
    const Ints axes = permuted(inverse_permutation(order), op->axes);
    return std::ranges::is_sorted(axes) ? made(Resample{axes}) : Value();
  }
  if (node.as<Broadcast>() != nullptr) return made(Broadcast{shape});
  const bool respells = node.as<Reshape>() != nullptr && std::ranges::equal(x.shape(), node.result().shape(), is_equal);
  return respells ? made(Reshape{shape}) : Value();
}

Values call_copy(const Node& call, const ChannelsLastCopy& copy) {
  Values arguments = call.operands();
  for (size_t k = 0; k < arguments.size(); ++k) {
    if (copy.parameters[k]) arguments[k] = channels_last(arguments[k]);
  }
  Values results = call.function().make_results(Call{copy.function}, arguments);
  for (size_t k = 0; k < results.size(); ++k) {
    if (copy.results[k]) results[k] = channels_first(results[k]);
  }
  return results;
}

bool call_copies(Function& function, const ChannelsLastCopies& copies) {
  return function.rewrite([&](const Node& node) -> std::optional<Values> {
    const auto* call = node.as<Call>();
    if (call == nullptr || !copies.contains(call->callee)) return std::nullopt;
    return call_copy(node, copies.at(call->callee));
  });
}

/// Runs once on a function: what it has made channels-last it would transpose again.
bool sink_transposes(Function& function) {
  std::vector<Check> checks;
  return function.rewrite([&](const Node& node) -> std::optional<Values> {
    if (const auto* check = node.as<Check>()) checks.push_back(*check);
    if (const Value moved = node.operands().empty() ? Value() : moved_channels_last(node, checks)) return Values{moved};
    if (node.as<Transpose>() != nullptr && is_transpose(node.result(), to_channels_last) &&
        is_transpose(node.operand(0), to_channels_first)) {
      return Values{node.operand(0).operand(0)};
    }
    const auto leads = [&](Value operand) {
      return is_transpose(operand, to_channels_first) && follows(node, operand);
    };
    if (std::ranges::none_of(node.operands(), leads)) return std::nullopt;
    return Values{compute_channels_last(node)};
  });
}

/// For each parameter, whether it flows into a transpose to channels-last.
std::vector<bool> parameters_wanted_last(const Function& function) {
  std::unordered_set<Value, ValueHash> wanted;
  for (auto place = function.nodes().rbegin(); place != function.nodes().rend(); ++place) {
    const Node& node = **place;
    if (node.types().size() != 1) continue;
    if (is_transpose(node.result(), to_channels_last)) wanted.insert(node.operand(0));
    for (const Value operand : node.operands()) {
      if (wanted.contains(node.result()) && follows(node, operand)) wanted.insert(operand);
    }
  }
  std::vector<bool> flags;
  for (const Value parameter : function.parameters()) {
    flags.push_back(wanted.contains(parameter) && !parameter.as<Parameter>()->weight);
  }
  return flags;
}

std::optional<ChannelsLastCopy> make_copy(const Function& original) {
  ChannelsLastCopy copy{.parameters = parameters_wanted_last(original)};
  const auto leaves_last = [](Value result) { return is_transpose(result, to_channels_first); };
  Function& function = original.module().add_function(original.name() + "_channels_last");
  Values arguments;
  for (const Value parameter : original.parameters()) {
    Type type = parameter.type();
    const bool last = copy.parameters[arguments.size()];
    if (last) type.shape = permuted(type.shape, to_channels_last(type.rank()));
    const Value added = function.add_parameter(type, parameter.as<Parameter>()->weight);
    arguments.push_back(last ? channels_first(added) : added);
  }
  function.set_results(inline_body(function, original, arguments));
  sink_transposes(function);
  Values results;
  for (const Value result : function.results()) {
    copy.results.push_back(leaves_last(result));
    results.push_back(leaves_last(result) ? result.operand(0) : result);
  }
  if (std::ranges::count(copy.parameters, true) + std::ranges::count(copy.results, true) == 0) return std::nullopt;
  function.set_results(results);
  function.sweep();
  copy.function = &function;
  return copy;
}

}  // namespace

Ints to_channels_last(int64_t rank) {
  Ints order = identity_permutation(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

bool propagate_layouts(Module& module) {
  ChannelsLastCopies copies;
  bool changed = false;
  for (Function* function : module.functions()) {
    changed |= call_copies(*function, copies);
    if (const auto copy = function == module.entry ? std::nullopt : make_copy(*function)) copies[function] = *copy;
    changed |= sink_transposes(*function);
  }
  module.remove_unused_functions();
  return changed;
}

}  // namespace onnxc::passes
