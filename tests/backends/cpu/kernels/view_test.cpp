#include "compiler/ir/formula.h"
#include "tests/backends/cpu/kernels/kernel_test.h"

namespace onnxc::test {
namespace {

using namespace ir;

class Views : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(, Views, all_targets());

Value channels_first(Value x) { return transpose(x, {0, 3, 1, 2}); }
Value channels_last(Value x) { return transpose(x, {0, 2, 3, 1}); }

TEST_P(Views, ProductsReadConcatenationsSlicesAndMergedHeads) {
  expect_agreement(
      [&](Function& f) {
        const Dim n = Dim::symbol("n");
        const Value joined = concat({input(f, {n, 19, 64}), input(f, {n, 19, 32}), input(f, {n, 19, 608})}, 2);
        const Value heads = reshape(swap_axes(input(f, {2, 3, 17, 40}), 1, 2), {2, 17, 120});
        return Values{matmul(joined, weight(f, {704, 21})), matmul(joined, weight(f, {704, 50})) + input(f, {19, 50}),
                      matmul(heads, weight(f, {120, 33})),
                      matmul(slice(input(f, {n, 90}), 1, 7, 50), weight(f, {50, 9})),
                      matmul(concat({input(f, {9, 40}), input(f, {11, 40})}, 0), weight(f, {40, 18}))};
      },
      {{{"n", 1}}, {{"n", 0}}, {{"n", 5}}});
  EXPECT_EQ(lowered("compute"), 0);
}

TEST_P(Views, ConvolutionsReadEnlargedAndJoinedImages) {
  expect_agreement([&](Function& f) {
    const Value small = input(f, {2, 3, 4, 64});
    Formula enlarged(f, {2, 6, 8, 64});
    const std::vector<Dim>& i = enlarged.index();
    const Value large = enlarged.finish(enlarged.read(small, {i[0], floor_div(i[1], 2), floor_div(i[2], 2), i[3]}));
    const Value joined = channels_first(concat({large, input(f, {2, 6, 8, 32})}, 3));
    const Value half = channels_first(slice(input(f, {1, 5, 6, 96}), 3, 48, 48));
    return Values{channels_last(convolve(joined, weight(f, {20, 96, 3, 3}), 2, 1)),
                  channels_last(convolve(joined, weight(f, {20, 96, 2, 2}), 1, 0)),
                  channels_last(convolve(half, weight(f, {20, 48, 2, 2}), 1, 0)),
                  channels_last(convolve(half, weight(f, {32, 24, 2, 2}), 1, 1, 2))};
  });
  EXPECT_EQ(lowered("compute"), 0);
}

TEST_P(Views, AProductReadsRowsThatAreLookedUp) {
  const Graph graph = [](Function& f) {
    const Value table = input(f, {5, 48});
    const Value rows = gather(table, input(f, {Dim::symbol("n")}, ElementType::i64), 0);
    return Values{matmul(rows, weight(f, {48, 20}))};
  };
  const Inputs inputs = [](const Module& module, int run) {
    std::vector<Tensor> tensors = random_inputs(module, {{"n", 1 + 9 * run}}, run);
    for (int64_t k = 0; k <= 9 * run; ++k) tensors[1].set(k, Scalar::from_int(ElementType::i64, 4 - k));
    return tensors;
  };
  expect_agreement(graph, 2, inputs, {1e-4, 1e-4});
  EXPECT_EQ(lowered("compute"), 0);
}

TEST_P(Views, WhatHasShortRunsOrAnotherReaderIsCopied) {
  expect_agreement([&](Function& f) {
    const auto joined = [&](int64_t first) { return concat({input(f, {20, first}), input(f, {20, 64 - first})}, 1); };
    const Value returned = joined(32);
    return Values{matmul(joined(24), weight(f, {64, 16})), matmul(returned, weight(f, {64, 16})), returned,
                  matmul(swap_axes(input(f, {64, 20}), 0, 1), weight(f, {64, 16}))};
  });
  EXPECT_EQ(lowered("compute"), 3);
}

class Pairs : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(, Pairs, all_targets());

Value gated(Value x, int64_t columns, ElementType stored = ElementType::f32) {
  const auto projected = [&] {
    return matmul(x, as_f32(cast(weight(x.function(), {x.dim(-1).value(), columns}), stored))) * 0.25 +
           weight(x.function(), {columns});
  };
  const Value gate = projected();
  return gate * map(ScalarOp::sigmoid, {gate}) * projected();
}

TEST_P(Pairs, GateAndUpAreOneProduct) {
  expect_agreement(
      [&](Function& f) {
        const Dim n = Dim::symbol("n");
        return Values{gated(input(f, {n, 40}), 75), gated(input(f, {n, 1100}), 130),
                      gated(input(f, {n, 70}), 50, ElementType::f16), gated(input(f, {100, 9}), 37)};
      },
      {{{"n", 1}}, {{"n", 3}}, {{"n", 0}}, {{"n", 67}}}, {1e-3, 1e-3});
  EXPECT_EQ(lowered("packed_matmul"), 4);
  EXPECT_EQ(lowered("compute"), 0);
}

TEST_P(Pairs, AProductThatIsNeededElsewhereOrOutOfStepStays) {
  expect_agreement([&](Function& f) {
    const Value x = input(f, {16, 20});
    const auto projected = [&] { return matmul(x, weight(f, {20, 16})); };
    const Value returned = projected();
    const Value flipped = swap_axes(projected(), 0, 1);
    return Values{returned * projected(), returned, projected() * flipped};
  });
  EXPECT_EQ(lowered("packed_matmul"), 4);
}

}  // namespace
}  // namespace onnxc::test
