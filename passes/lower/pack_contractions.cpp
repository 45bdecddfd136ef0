#include "passes/lower/pack_contractions.h"

#include <algorithm>

#include "compiler/ir/build.h"
#include "compiler/ir/formula.h"
#include "passes/lower/layouts.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// With fewer input channels, a kernel row is padded in memory and summed as one run instead of tap by tap.
constexpr int64_t shortest_run = 16;
/// With fewer columns, most of a vector would be padding.
constexpr int64_t fewest_columns = 3;

bool computes_in_f32(Value x) { return is_float(x.element()) && bit_width(x.element()) <= 32; }
Value as_f32(Value x) { return cast(x, ElementType::f32); }

int64_t choose_panel(const Dim& columns, const TargetFacts& target) {
  if (!columns.is_constant()) return target.panels.front();
  const auto cost = [&](int64_t panel) {
    // A single vector leaves the kernel bound by loads, and the first width is a few percent ahead of the rest.
    const double slowdown = panel == target.lanes ? 1.5 : panel == target.panels.front() ? 1 : 1.04;
    return static_cast<double>((ceil_div(columns, panel) * panel).value()) * slowdown;
  };
  return std::ranges::min(target.panels, {}, cost);
}

Value pack(Value matrix, const TargetFacts& target) {
  return matrix.function().make(Pack{choose_panel(matrix.dim(-1), target)}, {matrix});
}

Value packed_matmul(Value a, Value b, const TargetFacts& target) {
  return a.function().make(PackedMatMul{b.dim(-1), Expr::accumulator()}, {a, pack(b, target)});
}

bool worth_packing(const Dim& depth, const Dim& columns) { return depth != 0 && columns.range().max >= fewest_columns; }

/// A convolution of channels-last `input` by `weights` [kernel..., C / groups, M], one output element at a time.
Value direct_conv(const Conv& op, Value input, Value weights, const Shape& shape) {
  Formula formula(input.function(), shape);
  const Dim& group_channels = weights.dim(-2);
  const Dim first_channel = floor_div(formula.index(-1), floor_div(shape.back(), op.groups)) * group_channels;
  const std::function<Expr(std::vector<Dim>)> sum_from = [&](std::vector<Dim> tap) {
    const auto axis = std::ssize(tap);
    if (axis < weights.rank() - 1) {
      return Expr::reduce(ReduceKind::sum, weights.dim(axis), [&](const Dim& index) {
        std::vector<Dim> longer = tap;
        longer.push_back(index);
        return sum_from(longer);
      });
    }
    std::vector<Dim> source{formula.index(0)};
    Expr inside = Expr::constant(ElementType::boolean, 1);
    for (int64_t k = 0; k < std::ssize(op.strides); ++k) {
      source.push_back(formula.index(1 + k) * op.strides[k] + tap[k] * op.dilations[k] - op.pads_before[k]);
      inside = inside && in_bounds(source.back(), input.dim(1 + k));
    }
    source.push_back(first_channel + tap.back());
    tap.push_back(formula.index(-1));
    const Expr element = select(inside, formula.read(input, source), Expr::constant(ElementType::f32, 0));
    return element * formula.read(weights, tap);
  };
  return formula.finish(sum_from({}));
}

Value packed_conv(Conv op, Value input, Value weights, const TargetFacts& target) {
  const Ints sizes = *static_sizes(weights.shape());
  const Ints kernel(sizes.begin(), sizes.end() - 2);
  const int64_t channels = sizes.back();
  const int64_t depth = element_count(sizes) / channels;
  const auto all_equal = [](const auto& items, int64_t value) {
    return std::ranges::all_of(items, [&](const auto& item) { return item == value; });
  };
  if (op.groups == 1 && all_equal(kernel, 1) && all_equal(op.strides, 1) && all_equal(op.pads_before, 0) &&
      all_equal(op.pads_after, 0)) {
    return packed_matmul(input, reshape(weights, {depth, channels}), target);
  }
  if (op.groups == 1 && op.dilations.back() == 1 && sizes.end()[-2] < shortest_run) {
    Shape before(input.rank(), 0);
    Shape after(input.rank(), 0);
    std::swap(before.end()[-2], op.pads_before.back());
    std::swap(after.end()[-2], op.pads_after.back());
    input = pad(input, before, after, Scalar::from_double(ElementType::f32, 0));
  }
  const Value by_group = swap_axes(reshape(weights, {depth, op.groups, channels / op.groups}), 0, 1);
  return input.function().make(
      PackedConv{kernel, op.strides, op.dilations, op.pads_before, op.pads_after, channels, Expr::accumulator()},
      {input, pack(by_group, target)});
}

Value lower_conv(const Node& node, const TargetFacts& target) {
  const Conv& op = *node.as<Conv>();
  const Value result = node.result();
  const Ints order = to_channels_last(result.rank());
  const Value input = transpose(as_f32(node.operand(0)), order);
  Ints taps_first = identity_permutation(result.rank());
  std::rotate(taps_first.begin(), taps_first.begin() + 2, taps_first.end());
  std::swap(taps_first.end()[-2], taps_first.back());
  const Value weights = transpose(as_f32(node.operand(1)), taps_first);
  const bool packable =
      static_sizes(weights.shape()) && worth_packing(weights.dim(-2), floor_div(result.dim(1), op.groups));
  const Value sums = packable ? packed_conv(op, input, weights, target)
                              : direct_conv(op, input, weights, permuted(result.shape(), order));
  return cast(transpose(sums, inverse_permutation(order)), result.element());
}

}  // namespace

bool pack_contractions(Function& function, const TargetFacts& target) {
  return function.rewrite([&](const Node& node) -> std::optional<Values> {
    if (node.as<Conv>() != nullptr && computes_in_f32(node.result())) return Values{lower_conv(node, target)};
    if (node.as<MatMul>() == nullptr || !computes_in_f32(node.result())) return std::nullopt;
    const Value b = node.operand(1);
    if (!worth_packing(b.dim(-2), b.dim(-1))) return std::nullopt;
    return Values{cast(packed_matmul(as_f32(node.operand(0)), as_f32(b), target), b.element())};
  });
}

}  // namespace onnxc::passes
