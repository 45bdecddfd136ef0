#include "compiler/ir/formula.h"
#include "tests/backends/cpu/kernel_test.h"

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
