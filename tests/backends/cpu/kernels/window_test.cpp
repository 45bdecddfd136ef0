#include "compiler/ir/formula.h"
#include "tests/backends/cpu/kernels/kernel_test.h"

namespace onnxc::test {
namespace {

using namespace ir;

class Windows : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(, Windows, all_targets());

Value depthwise(Value x, int64_t size, int64_t stride, int64_t dilation) {
  const int64_t channels = x.dim(1).value();
  const size_t axes = x.rank() - 2;
  Ints kernel(x.rank(), size);
  kernel[0] = channels;
  kernel[1] = 1;
  const Shape pads(axes, size / 2 * dilation);
  const Value sums = x.function().make(Conv{Ints(axes, stride), Ints(axes, dilation), pads, pads, channels},
                                       {x, weight(x.function(), kernel)});
  return map(ScalarOp::tanh, {sums});
}

/// With its channels last in memory, as after a convolution.
Value image(Function& f, const Dim& height, const Dim& width, int64_t channels) {
  return transpose(input(f, {2, height, width, channels}), {0, 3, 1, 2});
}

TEST_P(Windows, DepthwiseConvolutionsOfFixedShapes) {
  expect_agreement([&](Function& f) {
    Values results;
    for (const int64_t size : {2, 3, 3, 5, 7}) {
      const auto [height, width, channels] = std::array{draw(1, 6), draw(2, 21), size == 3 ? 32 : draw(2, 40)};
      const auto [stride, dilation] = std::array{draw(1, 2), size == 5 ? 2 : int64_t{1}};
      results.push_back(transpose(depthwise(image(f, height, width, channels), size, stride, dilation), {0, 2, 3, 1}));
    }
    return results;
  });
}

TEST_P(Windows, DepthwiseConvolutionsOfAnyShape) {
  expect_agreement(
      [&](Function& f) {
        const auto [h, w] = std::array{Dim::symbol("h", {1, 99}), Dim::symbol("w", {1, 99})};
        const Value signal = swap_axes(input(f, {1, w, 11}), 1, 2);
        return Values{transpose(depthwise(depthwise(image(f, h, w, 32), 3, 2, 1), 5, 1, 1), {0, 2, 3, 1}),
                      swap_axes(depthwise(signal, 15, 1, 1), 1, 2)};
      },
      draw_sizes(12, {{"h", {1, 6}}, {"w", {1, 40}}}));
}

TEST_P(Windows, TransposesInSquares) {
  std::vector<SymbolSizes> sizes = draw_sizes(8, {{"a", {0, 20}}, {"b", {1, 20}}});
  sizes.push_back({{"a", 517}, {"b", 9}});
  expect_agreement(
      [&](Function& f) {
        const auto [a, b] = std::array{Dim::symbol("a"), Dim::symbol("b")};
        const auto turned = [&](const Dim& rows, const Dim& columns) {
          return swap_axes(input(f, {rows, 2, columns}), 0, 2);
        };
        return Values{turned(a, b) * turned(a, b) + input(f, {a}) + input(f, {b, 1, 1}), turned(16, 24),
                      turned(11, 13)};
      },
      sizes);
}

TEST_P(Windows, GathersAndRespelledSizesBetweenConvolutions) {
  expect_agreement(
      [&](Function& f) {
        const auto [h, w] = std::array{Dim::symbol("h", {1, 99}), Dim::symbol("w", {1, 99})};
        const Value x = depthwise(image(f, h, w, 6), 3, 1, 1);
        const Value rows = gather(x, constant(f, Tensor::from_ints(ElementType::i64, {3}, Ints{0, -1, 0})), 2);
        const Value swapped = reshape(x, {2, 6, w, h});
        const Value same =
            with_shape(depthwise(image(f, Dim::symbol("k", {1, 99}), w, 6), 3, 1, 1), x.shape(), "sizes");
        return Values{depthwise(rows, 3, 1, 1), depthwise(swapped, 3, 1, 1), depthwise(concat({x, same}, 1), 3, 1, 1)};
      },
      {{{"h", 3}, {"k", 3}, {"w", 5}}, {{"h", 1}, {"k", 1}, {"w", 9}}});
}

TEST_P(Windows, PaddingAndConcatenationBetweenConvolutions) {
  expect_agreement(
      [&](Function& f) {
        const Value x = depthwise(image(f, Dim::symbol("h", {1, 99}), Dim::symbol("w", {1, 99}), 5), 3, 2, 1);
        const Value joined = concat({x, x * x, -x}, 1);
        const Shape before{0, 0, 1, 2};
        const Shape after{0, 0, 0, 1};
        return Values{depthwise(pad(joined, before, after, Scalar::from_double(ElementType::f32, 0)), 3, 1, 1),
                      depthwise(pad(x, before, after, Scalar::from_double(ElementType::f32, 1)), 3, 1, 1)};
      },
      draw_sizes(8, {{"h", {1, 9}}, {"w", {1, 20}}}));
}

}  // namespace
}  // namespace onnxc::test
