// The operators that ONNX Runtime's optimizer fuses in diffusion models, taken apart again.

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/normalization.h"

namespace onnxc::frontend::ops {
namespace {

int64_t channel_axis(const Op& op, Value x) {
  require_rank_at_least(x, 3);
  return op.flag("channels_last", true) ? x.rank() - 1 : 1;
}

Value group_norm(Op& op, Value x) {
  const int64_t activation = op.required<int64_t>("activation");
  if (activation != 0 && activation != 1) fail("attribute \"activation\" must be 0 or 1, but is {}", activation);
  const int64_t axis = channel_axis(op, x);
  const Value normalized =
      normalize_groups(move_axis(x, axis, 1), op.required<int64_t>("groups"), op.attribute("epsilon", 1e-5F));
  const auto parameter = [&](size_t k) { return along_axis(cast(op.input(k), normalized.element()), normalized, 1); };
  const Value scaled = normalized * parameter(1);
  const Value y = scaled + parameter(2);
  return cast(move_axis(activation == 1 ? y * unary(ScalarOp::sigmoid, y) : y, 1, axis), op.input(0).element());
}

Values skip_group_norm(Op& op) {
  const Value x = widened(op.input(0));
  const int64_t axis = channel_axis(op, x);
  Value skip = widened(op.input(3));
  if (skip.rank() == 2)
    skip = regroup(skip, replacing(replacing(Shape(x.rank(), 1), 0, skip.dim(0)), axis, skip.dim(1)));
  const Value joined_input = x + fitting(skip, x.shape());
  const Value sum = plus_optional(joined_input, along_axis(widened(op.optional_input(4)), x, axis));
  return {group_norm(op, sum), cast(sum, op.input(0).element())};
}

Value with_bias(Op& op) {
  const Value x = widened(op.input(0, 3));
  return x + along_axis(widened(op.input(1)), x, 2);
}

Value bias_add(Op& op) {
  const Value x = with_bias(op);
  return cast(x + with_shape(widened(op.input(2)), x.shape(), "the residual must have the shape of the input"),
              op.input(0).element());
}

Value bias_split_gelu(Op& op) {
  const Value x = with_bias(op);
  const Values halves = split_into(x, 2, Shape(2, floor_div(x.dim(2), 2)));
  return cast(halves[0] * unary(ScalarOp::gelu, halves[1]), op.input(0).element());
}

}  // namespace

void add_diffusion(Table& table) {
  table.add("GroupNorm", microsoft, [](Op& op) { return group_norm(op, op.input(0)); });
  table.add("SkipGroupNorm", microsoft, skip_group_norm);
  table.add("BiasAdd", microsoft, bias_add);
  table.add("BiasSplitGelu", microsoft, bias_split_gelu);
}

}  // namespace onnxc::frontend::ops
