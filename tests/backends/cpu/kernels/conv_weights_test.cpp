#include <cstdlib>
#include <limits>

#include "backends/cpu/passes/winograd.h"
#include "compiler/ir/winograd.h"
#include "passes/lower/layouts.h"
#include "tests/backends/cpu/kernels/kernel_test.h"

namespace onnxc::test {
namespace {

using namespace ir;

class ConvWeightForms : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(, ConvWeightForms, all_targets());

constexpr Tolerance long_sums{1e-4, 3e-4};

TEST_P(ConvWeightForms, WinogradOnABatchOfAnySize) {
  expect_agreement(
      [&](Function& f) {
        const Value x = input(f, {Dim::symbol("n"), 61, 15, 18});
        return Values{relu(convolve(x, weight(f, {70, 61, 3, 3}), 1, 1) + weight(f, {70, 1, 1}))};
      },
      {{{"n", 2}}}, {1e-4, 3e-4});
}

TEST_P(ConvWeightForms, WinogradOnImagesOfAnySize) {
  const Graph graph = [](Function& f) {
    const Value x = input(f, {1, 64, Dim::symbol("h", {1, 999}), Dim::symbol("w", {1, 999})});
    return Values{f.make(Conv{{1, 1}, {1, 1}, {1, 1}, {1, 1}, 1}, {x, weight(f, {64, 64, 3, 3})})};
  };
  EXPECT_TRUE(passes::use_winograd(*build_module(graph), {}));
  expect_agreement(graph, draw_sizes(5, {{"h", {1, 9}}, {"w", {1, 14}}}), {1e-3, 1e-3});
}

/// Whether or not that would pay. The interpreter takes the node as a plain convolution.
Value by_winograd(Value input, Value weights, int64_t tile, const Conv& op, int64_t panel) {
  Function& f = input.function();
  const int64_t taps = weights.dim(2).value();
  const WinogradMatrices matrices(tile, taps);
  const int64_t span = matrices.span();
  Tensor shares = Tensor::zeros(ElementType::f32, {span * span, taps * taps});
  for (int64_t k = 0; k < shares.size(); ++k) {
    const auto [point, tap] = std::div(k, taps * taps);
    shares.set(k, Scalar::from_double(ElementType::f32, matrices.weights(point / span, tap / taps) *
                                                            matrices.weights(point % span, tap % taps)));
  }
  const Value by_tap = reshape(transpose(weights, {2, 3, 1, 0}), {taps * taps, weights.dim(1) * weights.dim(0)});
  const Value points = reshape(matmul(constant(f, shares), by_tap), {1, span * span * weights.dim(1), weights.dim(0)});
  return f.make(PackedConv{{taps, taps},
                           op.strides,
                           op.dilations,
                           op.pads_before,
                           op.pads_after,
                           weights.dim(0).value(),
                           Expr::accumulator()},
                {input, f.make(Pack{panel}, {points})});
}

TEST_P(ConvWeightForms, EachWinogradScheme) {
  const Graph graph = [&](Function& f) {
    const Shape image{Dim::symbol("n"), Dim::symbol("h", {7, 999}), Dim::symbol("w", {7, 999})};
    Values results;
    for (const auto& [tile, taps, channels] : {std::tuple(4, 3, 21), {3, 3, 3}, {2, 3, 530}, {3, 2, 16}}) {
      const Conv op{{1, 1}, {draw(1, 3), draw(1, 2)}, {draw(0, 2), draw(0, 3)}, {draw(0, 2), draw(0, 1)}, 1};
      const Value x = input(f, {image[0], image[1], image[2], channels});
      results.push_back(relu(by_winograd(x, weight(f, {channels > 99 ? 5 : 37, channels, taps, taps}), tile, op, 16)));
    }
    return results;
  };
  const std::vector<SymbolSizes> sizes{
      {{"n", 0}, {"h", 7}, {"w", 7}}, {{"n", 1}, {"h", 7}, {"w", 8}}, {{"n", 2}, {"h", 19}, {"w", 22}}};
  expect_agreement(graph, sizes, {1e-3, 1e-3});
  expect_same_bits_on_any_threads(graph, sizes);
}

TEST_P(ConvWeightForms, WinogradReadsAConcatenationWhereItLies) {
  expect_agreement(
      [&](Function& f) {
        const Value x = concat({input(f, {1, 13, 14, 64}), input(f, {1, 13, 14, 32})}, 3);
        const Value y = by_winograd(x, weight(f, {20, 96, 3, 3}), 4, {{1, 1}, {1, 1}, {1, 1}, {1, 1}, 1}, 16);
        return Values{y + input(f, y.shape())};
      },
      {{}}, long_sums);
  EXPECT_EQ(lowered("compute"), 1);  // It packs the weights.
}

/// With the channels last on either side, as in a network.
Value in_groups(Function& f, Shape shape, const Ints& kernel, Conv op) {
  op.groups = kernel[0] / kernel[1];
  shape.emplace_back(kernel[0]);
  const Ints last = passes::to_channels_last(std::ssize(shape));
  const Value x = transpose(input(f, shape), inverse_permutation(last));
  return transpose(f.make(op, {x, weight(f, kernel)}), last);
}

TEST_P(ConvWeightForms, NarrowGroupsOfEachWidth) {
  const Graph graph = [&](Function& f) {
    const Shape image{2, Dim::symbol("h", {3, 99}), 7};
    return Values{relu(in_groups(f, image, {40, 8, 3, 3}, {{1, 1}, {1, 1}, {1, 1}, {1, 1}})),
                  in_groups(f, image, {36, 4, 3, 2}, {{2, 1}, {1, 1}, {1, 0}, {0, 0}}),
                  in_groups(f, image, {22, 2, 1, 3}, {{1, 2}, {1, 2}, {0, 2}, {0, 1}}),
                  in_groups(f, {1, 410}, {18, 2, 400}, {{3}, {1}, {1}, {0}})};
  };
  const std::vector<SymbolSizes> sizes{{{"h", 3}}, {{"h", 25}}};
  expect_agreement(graph, sizes, long_sums);
  EXPECT_EQ(lowered("packed_conv"), 4);
  expect_same_bits_on_any_threads(graph, sizes);
}

TEST_P(ConvWeightForms, AnInfinityStaysInItsGroup) {
  const Graph graph = [](Function& f) {
    return Values{in_groups(f, {1, 4, 5}, {32, 2, 3, 3}, {{1, 1}, {1, 1}, {1, 1}, {1, 1}})};
  };
  const Inputs inputs = [](const Module& module, int /*run*/) {
    std::vector<Tensor> tensors = random_inputs(module, {});
    tensors[0].set(70, Scalar::from_double(ElementType::f32, std::numeric_limits<double>::infinity()));
    return tensors;
  };
  expect_agreement(graph, 1, inputs, long_sums);
}

}  // namespace
}  // namespace onnxc::test
