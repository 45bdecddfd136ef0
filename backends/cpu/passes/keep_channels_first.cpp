#include "backends/cpu/passes/keep_channels_first.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/ir/classify.h"
#include "compiler/ir/decompose.h"
#include "compiler/ir/module.h"
#include "passes/analysis/open_sizes.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"

namespace onnxc::passes {
namespace {

using namespace ir;
using ValueSet = std::unordered_set<Value, ValueHash>;

/// As a transposed convolution with strides of 2 has. With more, the microkernel makes up for the transposes.
constexpr int64_t most_outputs_of_channel = 4;

bool is_depthwise(const Node& node) {
  const auto* conv = node.as<Conv>();
  if (conv == nullptr || conv->groups == 1 || !is_float(node.result().element())) return false;
  const Value weights = node.operand(1);
  return weights.dim(1) == 1 && floor_div(weights.dim(0), conv->groups).range().max <= most_outputs_of_channel;
}

/// Whether a node may take or give its channels last.
bool turns_channels(const Node& node) {
  if (const auto* op = node.as<Transpose>()) return op->order.back() + 1 != std::ssize(op->order);
  return is_control(node.operation()) || is_contraction(node.operation()) ||
         (node.as<Conv>() != nullptr && !is_depthwise(node));
}

/// Those that have a layout to pass on, which the weights of a convolution do not.
Values images_among(const Node& node, Values values) {
  if (node.as<Conv>() != nullptr) values.resize(1);
  std::erase_if(values, [](Value value) { return value.rank() < 3; });
  return values;
}

/// Nothing is known of the other side of a call, so all that crosses one counts.
ValueSet at_boundary(const Function& function, const Values& values) {
  return &function == function.module().entry ? ValueSet() : ValueSet(values.begin(), values.end());
}

/// Adds `to` if the node turns channels, or if one of `from` is in the set.
void spread(const Node& node, const Values& from, const Values& to, ValueSet& set) {
  const auto is_in = [&](Value value) { return set.contains(value); };
  if (!turns_channels(node) && std::ranges::none_of(images_among(node, from), is_in)) return;
  for (const Value value : images_among(node, to)) set.insert(value);
}

/// Of the axis that vectors would run along.
double row_length(const Shape& shape) {
  const auto found = std::find_if(shape.rbegin(), shape.rend() - 2, [](const Dim& extent) { return extent != 1; });
  return found == shape.rend() - 2 ? 1 : high_estimate(*found);
}

}  // namespace

bool keep_channels_first(Function& function, const TargetFacts& target) {
  const auto& nodes = function.nodes();
  if (std::ranges::none_of(nodes, [](const auto& node) { return is_depthwise(*node); })) return false;
  function.sweep();
  ValueSet arrive_last = at_boundary(function, function.parameters());
  ValueSet wanted_last = at_boundary(function, function.results());
  for (const auto& node : nodes) spread(*node, node->operands(), node->results(), arrive_last);
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node)
    spread(**node, (*node)->results(), (*node)->operands(), wanted_last);

  const double half_vector = static_cast<double>(target.lanes) / 2;
  return rewrite_values(function, [&](Value value) -> Value {
    if (!is_depthwise(value.node()) || arrive_last.contains(value)) return {};
    // A few channels, such as the colours of an image that is blurred, would leave most lanes empty.
    const bool has_few_channels = high_estimate(value.dim(1)) < half_vector;
    if (wanted_last.contains(value) && !has_few_channels) return {};
    if (row_length(value.shape()) < half_vector) {
      remark_missed({value}, "is transposed to channels-last and back, because its rows would not fill half a vector");
      return {};
    }
    remark_applied({value}, "keeps its channels first, so nothing is transposed for it");
    return decompose(function, value.node().operation(), value.node().operands()).value_or(Value());
  });
}

}  // namespace onnxc::passes
