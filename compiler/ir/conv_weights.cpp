#include "compiler/ir/conv_weights.h"

#include <bit>

#include "compiler/ir/build.h"
#include "compiler/ir/winograd.h"

namespace onnxc::ir {
namespace {

/// The rows of `matrix` at `count` places.
Value rows_at(Value matrix, int64_t count, const std::function<int64_t(int64_t)>& place) {
  Ints places;
  for (int64_t k = 0; k < count; ++k) places.push_back(place(k));
  return gather(matrix, constant(matrix.function(), Tensor::from_ints(ElementType::i64, {count}, places)), 0);
}

/// The first output of a tile is a plain convolution, whose taps are so read off. The result is [taps * taps, rest].
Value from_winograd(Value points, int64_t tile, int64_t taps) {
  const WinogradMatrices matrices(tile, taps);
  const int64_t span = matrices.span();
  const auto share = [&](int64_t tap, int64_t point) { return matrices.output(0, point) * matrices.input(point, tap); };
  Tensor shares = Tensor::zeros(points.element(), {taps * taps, span * span});
  for (int64_t k = 0; k < shares.size(); ++k) {
    const int64_t tap = k / (span * span);
    const int64_t point = k % (span * span);
    shares.set(
        k, Scalar::from_double(points.element(), share(tap / taps, point / span) * share(tap % taps, point % span)));
  }
  return matmul(constant(points.function(), shares),
                reshape(points, {span * span, floor_div(points.type().element_count(), span * span)}));
}

}  // namespace

ConvWeights conv_weights(const PackedConv& op, const Dim& inputs, const Type& packed) {
  if (packed.element != ElementType::f32 || packed.shape[0] != 1 || !inputs.is_constant() ||
      !static_sizes(packed.shape) || element_count(op.kernel) <= 0) {
    return {};
  }
  const int64_t rows = packed.shape[2].value();
  if (op.kernel.size() == 2 && op.kernel[0] == op.kernel[1] && op.strides == Ints{1, 1} && inputs != 0) {
    for (int64_t span = WinogradMatrices::shortest_span; span <= WinogradMatrices::longest_span; ++span) {
      if (span > op.kernel[0] && rows == span * span * inputs.value()) return {.tile = span - op.kernel[0] + 1};
    }
  }
  const int64_t width = rows / element_count(op.kernel);
  const bool has_diagonals = rows == width * element_count(op.kernel) && width < op.channels && inputs == op.channels &&
                             std::has_single_bit(static_cast<uint64_t>(width)) && op.channels % width == 0 &&
                             mod(packed.shape.back(), width) == 0;
  return {.group_width = has_diagonals ? width : 0};
}

ConvWeights conv_weights(const Node& node) {
  const auto* op = node.as<PackedConv>();
  if (op == nullptr) return {};
  return conv_weights(*op, (op->left.empty() ? node.operand(0).shape() : op->left_shape).back(),
                      node.operand(1).type());
}

Value by_diagonals(Value weights) {
  const int64_t channels = weights.dim(0).value();
  const int64_t width = weights.dim(1).value();
  const Dim taps = product(std::span(weights.shape()).subspan(2));
  const Value diagonals = rows_at(reshape(weights, {channels * width, taps}), width * channels, [&](int64_t k) {
    const int64_t input = k % channels;
    return (input ^ (k / channels)) * width + input % width;
  });
  return reshape(swap_axes(diagonals, 0, 1), {taps * width, channels});
}

Value plain_weights(const PackedConv& op, const ConvWeights& form, Value matrix) {
  const int64_t taps = element_count(op.kernel);
  const int64_t width = form.group_width;
  Value weights;
  if (form.tile != 0) {
    const Value by_tap = from_winograd(matrix, form.tile, op.kernel[0]);
    weights = transpose(reshape(by_tap, {taps, floor_div(by_tap.dim(1), op.channels), op.channels}), {2, 1, 0});
  } else {
    const Value diagonals = swap_axes(reshape(matrix, {taps, width * op.channels}), 0, 1);
    weights = rows_at(diagonals, op.channels * width, [&](int64_t k) {
      const int64_t output = k / width;
      const int64_t input = output - output % width + k % width;
      return (input ^ output) * op.channels + input;
    });
  }
  Shape shape = to_shape(op.kernel);
  shape.insert(shape.begin(), {op.channels, form.tile != 0 ? weights.dim(1) : width});
  return reshape(weights, shape);
}

}  // namespace onnxc::ir
