#include "compiler/ir/convolution.h"

namespace onnxc::ir {

Expr convolution_sum(const Conv& op, const ConvOperand& input, const ConvOperand& weights, std::span<const Dim> index) {
  const Dim& group_channels = weights.shape[1];
  const Dim first_channel = floor_div(index[1], floor_div(weights.shape[0], op.groups)) * group_channels;
  std::vector<Dim> tap(index.size(), index[1]);
  const auto term = [&](const Dim& channel) {
    tap[1] = channel;
    std::vector<Dim> source{index[0], first_channel + channel};
    Expr inside = Expr::constant(ElementType::boolean, 1);
    for (size_t k = 0; k < op.strides.size(); ++k) {
      source.push_back(index[2 + k] * op.strides[k] + tap[2 + k] * op.dilations[k] - op.pads_before[k]);
      inside = inside && in_bounds(source.back(), input.shape[2 + k]);
    }
    const Expr element = input.at(source);
    const ElementType type = summed_as(element.type());
    const Expr factor = cast(select(inside, element, Expr::constant(element.type(), 0)), type);
    return factor * cast(weights.at(tap), type);
  };
  const std::function<Expr(size_t)> sum_from = [&](size_t axis) {
    if (axis == tap.size()) return Expr::reduce(ReduceKind::sum, group_channels, term);
    return Expr::reduce(ReduceKind::sum, weights.shape[axis], [&](const Dim& position) {
      tap[axis] = position;
      return sum_from(axis + 1);
    });
  };
  return sum_from(2);
}

}  // namespace onnxc::ir
