#include "backends/cpu/passes/merge_groups.h"

#include <bit>

#include "compiler/ir/build.h"
#include "compiler/ir/conv_weights.h"
#include "passes/lower/layouts.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// The weights for groups that are `together` times as wide.
Value block_diagonal(Value weights, Ints shape, int64_t group_outputs, int64_t together) {
  Function& function = weights.function();
  const int64_t outputs = shape[0];
  const int64_t row = element_count(shape) / outputs;
  // Each row of the result is made of `together` rows of the weights, all but one of which are an added row of zeros.
  // There are as many of those as the result has: weight work that grows a tensor much would be left for run time.
  std::vector<int64_t> rows(outputs * together, outputs);
  for (int64_t output = 0; output < outputs; ++output)
    rows[output * together + output / group_outputs % together] = output;
  const Value zeros = constant(function, Tensor::zeros(weights.element(), {outputs * (together - 1), row}));
  const Value padded = concat({reshape(weights, {outputs, row}), zeros}, 0);
  const Value indices = constant(function, Tensor::from_ints(ElementType::i64, {outputs * together}, rows));
  shape[1] *= together;
  return reshape(gather(padded, indices, 0), to_shape(shape));
}

Value conv_by_diagonals(Value value, const TargetFacts& target) {
  Function& function = value.function();
  const Conv& op = *value.as<Conv>();
  const Ints sizes = static_sizes(value.operand(1).shape()).value();
  const Ints order = to_channels_last(value.rank());
  const Value packed = function.make(Pack{target.lanes}, {unsqueeze(by_diagonals(value.operand(1)), 0)});
  const PackedConv conv{Ints(sizes.begin() + 2, sizes.end()),
                        op.strides,
                        op.dilations,
                        op.pads_before,
                        op.pads_after,
                        sizes[0],
                        Expr::accumulator()};
  return transpose(function.make(conv, {transpose(value.operand(0), order), packed}), inverse_permutation(order));
}

}  // namespace

bool suits_diagonals(const Node& conv, const TargetFacts& target) {
  const int64_t groups = conv.as<Conv>()->groups;
  const std::optional<Ints> shape = static_sizes(conv.operand(1).shape());
  if (groups == 1 || conv.result().element() != ElementType::f32 || !shape || element_count(*shape) == 0) return false;
  const int64_t width = (*shape)[1];
  return width > 1 && width < target.lanes && (*shape)[0] == groups * width &&
         std::has_single_bit(static_cast<uint64_t>(width));
}

bool merge_groups(Function& function, const TargetFacts& target) {
  return rewrite_values(function, [&](Value value) -> Value {
    const auto* conv = value.as<Conv>();
    if (conv != nullptr && suits_diagonals(value.node(), target)) {
      remark_applied({value}, "its narrow groups are joined in whole vectors, with their weights stored by diagonals");
      return conv_by_diagonals(value, target);
    }
    if (conv == nullptr || conv->groups == 1 || target.prefer_size || value.element() != ElementType::f32) return {};
    const std::optional<Ints> shape = static_sizes(value.operand(1).shape());
    if (!shape || element_count(*shape) == 0 || (*shape)[1] == 1) return {};
    const int64_t group_outputs = (*shape)[0] / conv->groups;
    if (group_outputs >= target.lanes) return {};
    int64_t together = target.panels.front().columns / group_outputs;
    while (conv->groups % together != 0) --together;
    if (together == 1) return {};
    remark_applied({value},
                   "its narrow groups are joined, " + std::to_string(together) + " at a time, to fill a vector");
    Conv merged = *conv;
    merged.groups /= together;
    return function.make(merged, {value.operand(0), block_diagonal(value.operand(1), *shape, group_outputs, together)});
  });
}

}  // namespace onnxc::passes
