#include "passes/lower/packed_forms.h"

#include <algorithm>

#include "compiler/ir/build.h"
#include "compiler/ir/convolution.h"
#include "compiler/ir/packing.h"
#include "passes/lower/layouts.h"
#include "passes/precision/quantized_values.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// With fewer words of input channels, a kernel row is padded in memory and summed as one run instead of tap by tap.
constexpr int64_t shortest_run = 16;
/// With fewer columns, most of a vector would be padding.
constexpr int64_t fewest_columns = 3;

Ints to_taps_first(int64_t rank) {
  Ints order = identity_permutation(rank);
  std::rotate(order.begin(), order.begin() + 2, order.end());
  std::swap(order.end()[-2], order.back());
  return order;
}

/// Pads the channels of each group to a multiple of `together`.
Value pad_groups(Value input, int64_t groups, int64_t together) {
  if (groups == 1) return padded_to_multiple(input, -1, together);
  Shape shape = input.shape();
  shape.back() = groups;
  Shape by_group = shape;
  by_group.push_back(floor_div(input.dim(-1), groups));
  const Value padded = padded_to_multiple(reshape(input, by_group), -1, together);
  shape.back() = padded.dim(-1) * groups;
  return reshape(padded, shape);
}

}  // namespace

bool worth_packing(const Dim& depth, const Dim& columns) { return depth != 0 && columns.range().max >= fewest_columns; }

int64_t choose_panel(const Dim& columns, std::span<const Panel> panels) {
  if (!columns.is_constant()) return panels.front().columns;
  const auto cost = [&](const Panel& panel) {
    return static_cast<double>((ceil_div(columns, panel.columns) * panel.columns).value()) * panel.cost;
  };
  return std::ranges::min(panels, {}, cost).columns;
}

Value pack(Value matrix, const PackingFacts& target) {
  return matrix.function().make(Pack{choose_panel(matrix.dim(-1), target.panels)}, {matrix});
}

Value pack_words(Value matrix, int64_t together, const PackingFacts& target) {
  if (together == 1) return pack(matrix, target);
  const auto with_batch = [&](Shape shape) {
    shape.insert(shape.begin(), matrix.shape().begin(), matrix.shape().end() - 2);
    return shape;
  };
  const Dim words = floor_div(matrix.dim(-2), together);
  const Value neighbours = swap_axes(reshape(matrix, with_batch({words, together, matrix.dim(-1)})), -2, -1);
  return matrix.function().make(Pack{choose_panel(matrix.dim(-1), target.integer_panels) * together},
                                {reshape(neighbours, with_batch({words, matrix.dim(-1) * together}))});
}

Value packed_matmul(Value a, Value b, const PackingFacts& target, bool round_left) {
  const int64_t together = elements_in_word(a.element());
  return a.function().make(
      PackedMatMul{b.dim(-1), Expr::accumulator(sum_type(a.element())), round_left},
      {padded_to_multiple(a, -1, together), pack_words(padded_to_multiple(b, -2, together), together, target)});
}

Value taps_first(Value weights) { return transpose(weights, to_taps_first(weights.rank())); }

bool is_packable(const Conv& op, Value weights) {
  return static_sizes(weights.shape()) && worth_packing(weights.dim(-2), floor_div(weights.dim(-1), op.groups));
}

Value packed_conv(Conv op, Value input, Value weights, const PackingFacts& target, bool round_left) {
  const int64_t together = elements_in_word(input.element());
  if (mod(weights.dim(-2), together) != 0) {
    input = pad_groups(input, op.groups, together);
    weights = padded_to_multiple(weights, -2, together);
  }
  const Ints sizes = static_sizes(weights.shape()).value();
  const Ints kernel(sizes.begin(), sizes.end() - 2);
  const int64_t channels = sizes.back();
  const int64_t depth = element_count(sizes) / channels;
  const auto all_equal = [](const auto& items, int64_t value) {
    return std::ranges::all_of(items, [&](const auto& item) { return item == value; });
  };
  if (op.groups == 1 && all_equal(kernel, 1) && all_equal(op.strides, 1) && all_equal(op.pads_before, 0) &&
      all_equal(op.pads_after, 0)) {
    return packed_matmul(input, reshape(weights, {depth, channels}), target, round_left);
  }
  if (op.groups == 1 && op.dilations.back() == 1 && sizes.end()[-2] < shortest_run * together) {
    Shape before(input.rank(), 0);
    Shape after(input.rank(), 0);
    std::swap(before.end()[-2], op.pads_before.back());
    std::swap(after.end()[-2], op.pads_after.back());
    input = pad(input, before, after, Scalar::from_int(input.element(), 0));
  }
  const Value by_group = swap_axes(reshape(weights, {depth, op.groups, channels / op.groups}), 0, 1);
  return input.function().make(PackedConv{kernel, op.strides, op.dilations, op.pads_before, op.pads_after, channels,
                                          Expr::accumulator(sum_type(input.element())), round_left},
                               {input, pack_words(by_group, together, target)});
}

Value direct_conv(const Conv& op, Value input, Value weights, const Shape& shape) {
  Formula formula(input.function(), shape);
  const Ints channels_first = inverse_permutation(to_channels_last(input.rank()));
  const auto operand = [&](Value tensor, const Ints& order) {
    return ConvOperand{permuted(tensor.shape(), order), [&formula, tensor, order](const std::vector<Dim>& at) {
                         return formula.read(tensor, permuted(at, inverse_permutation(order)));
                       }};
  };
  return formula.finish(convolution_sum(op, operand(input, channels_first),
                                        operand(weights, inverse_permutation(to_taps_first(weights.rank()))),
                                        permuted(formula.index(), channels_first)));
}

}  // namespace onnxc::passes
