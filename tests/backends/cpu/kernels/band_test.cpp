#include "tests/backends/cpu/kernels/kernel_test.h"

namespace onnxc::test {
namespace {

using namespace ir;

class Banded : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(, Banded, testing::Values("slow-memory"));

Value pointwise(Value x, int64_t channels) {
  return convolve(x, weight(x.function(), {channels, x.dim(1).value(), 1, 1}), 1, 0) * 0.25;
}

Value depthwise(Value x, int64_t side, int64_t stride) {
  const int64_t channels = x.dim(1).value();
  return convolve(x, weight(x.function(), {channels, 1, side, side}), stride, side / 2, channels) * 0.25;
}

Value image(Function& f, const Shape& channels_last) { return transpose(input(f, channels_last), {0, 3, 1, 2}); }

TEST_P(Banded, DepthwiseWithItsPointwiseNeighbours) {
  for (const int64_t stride : {1, 2}) {
    expect_agreement([&](Function& f) {
      const Value x = image(f, {2, 48, 14, 5});
      const Value y = pointwise(relu(depthwise(relu(pointwise(x, 24)), 3, stride)), 5);
      return Values{transpose(stride == 1 ? y + x : y, {0, 2, 3, 1})};
    });
    EXPECT_EQ(lowered("bands"), 1);
    EXPECT_EQ(lowered("packed_matmul"), 2);
  }
}

TEST_P(Banded, ImagesOfAnySize) {
  std::vector<SymbolSizes> sizes = draw_sizes(12, {{"n", {0, 2}}, {"h", {1, 7}}, {"w", {1, 9}}});
  sizes.push_back({{"n", 1}, {"h", 1}, {"w", 1}});
  expect_agreement(
      [&](Function& f) {
        const Value x = image(f, {Dim::symbol("n"), Dim::symbol("h"), Dim::symbol("w"), 2});
        const Value stem = convolve(x, weight(f, {16, 2, 3, 3}), 2, 1);
        return Values{transpose(pointwise(depthwise(relu(stem), 3, 1), 16), {0, 2, 3, 1})};
      },
      sizes);
  EXPECT_GE(lowered("bands"), 1);
}

TEST_P(Banded, AnOpenHeightThatBandsDoNotDivide) {
  expect_agreement(
      [&](Function& f) {
        const Value x = image(f, {2, Dim::symbol("h", {1, 999}, 200), 6, 5});
        return Values{transpose(pointwise(relu(depthwise(relu(pointwise(x, 24)), 5, 1)), 5), {0, 2, 3, 1})};
      },
      {{{"h", 1}}, {{"h", 3}}, {{"h", 16}}, {{"h", 17}}, {{"h", 39}}});
  EXPECT_EQ(lowered("bands"), 1);
}

// From one band to more than there are threads, with and without a last one that overlaps.
TEST_P(Banded, ThreadsThatShareBandsGiveTheSameBits) {
  expect_same_bits_on_any_threads(
      [&](Function& f) {
        const Value x = image(f, {1, Dim::symbol("h", {1, 999}, 200), 40, 16});
        return Values{transpose(pointwise(relu(depthwise(relu(pointwise(x, 48)), 5, 1)), 16), {0, 2, 3, 1})};
      },
      {{{"h", 1}}, {{"h", 17}}, {{"h", 32}}, {{"h", 71}}, {{"h", 200}}});
  EXPECT_EQ(lowered("bands"), 1);
}

// As in the integer form of Winograd's method, whose last step adds up the batches.
TEST_P(Banded, ABatchedProductWhoseRowsJoinOpenAxes) {
  expect_agreement(
      [&](Function& f) {
        const Dim h = Dim::symbol("h", {1, 999}, 224);
        const Dim w = Dim::symbol("w", {1, 999}, 16);
        const Value spread = relu(input(f, {1, h, w, 16}) + weight(f, {4, 1, 1, 16}));
        const Value products = matmul(reshape(spread, {4, h * w, 16}), weight(f, {4, 16, 16}));
        return Values{f.make(Reduce{ReduceKind::sum, {0}}, {reshape(products, {4, h, w, 16})})};
      },
      {{{"h", 1}, {"w", 1}}, {{"h", 9}, {"w", 5}}, {{"h", 22}, {"w", 7}}});
  EXPECT_GE(lowered("bands"), 1);
}

TEST_P(Banded, ATransposeAndANormWithTheirProducts) {
  expect_agreement([&](Function& f) {
    const Value normal = f.make(Normalize{1, 1e-5}, {input(f, {480, 20})});
    return Values{matmul(swap_axes(input(f, {20, 480}), 0, 1), weight(f, {20, 9})),
                  matmul(relu(matmul(normal, weight(f, {20, 30}))), weight(f, {30, 20}))};
  });
  EXPECT_EQ(lowered("bands"), 2);
}

TEST_P(Banded, AValueThatIsNeededWholeIsNotCut) {
  expect_agreement([&](Function& f) {
    const Value returned = relu(matmul(input(f, {480, 8}), weight(f, {8, 20})));
    const Value mixed = relu(matmul(input(f, {480, 8}), weight(f, {8, 20})));
    return Values{matmul(returned, weight(f, {20, 20})), returned, matmul(swap_axes(mixed, 0, 1), weight(f, {480, 8}))};
  });
  EXPECT_EQ(lowered("bands"), 0);
}

TEST_P(Banded, RandomChains) {
  int banded = 0;
  for (int round = 0; round < 12; ++round) {
    expect_agreement(
        [&](Function& f) {
          Value x = image(f, {draw(1, 2), 12 * draw(4, 6) + draw(0, 1), draw(12, 16), draw(8, 12)});
          for (int step = 0; step < 3; ++step) {
            const int64_t channels = x.dim(1).value();
            const Conv op{{draw(1, 2), 1}, {draw(1, 2), 1}, {draw(0, 3), draw(0, 1)}, {draw(0, 2), draw(0, 1)}, 1};
            const int64_t kind = draw(0, 4);
            if (kind == 0) x = relu(pointwise(x, draw(8, 20)));
            if (kind == 1) x = depthwise(x, 2 * draw(1, 2) + 1, 1) + x;
            if (kind == 2) x = f.make(op, {x, weight(f, {draw(12, 20), channels, draw(1, 3), draw(1, 2)})}) * 0.25;
            if (kind == 3) x = concat({pointwise(x, 5), depthwise(x, 3, 1)}, 1);
            if (kind == 4) x = pointwise(slice(x, 2, x.dim(2) - 1, x.dim(2) - 2, -1), 16);
          }
          return Values{x};
        },
        {{}}, {1e-3, 1e-3});
    banded += lowered("bands");
  }
  EXPECT_GE(banded, 8);
}

}  // namespace
}  // namespace onnxc::test
