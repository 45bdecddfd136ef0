// Results must not depend on the number of threads, in any bit. The pool gives a thread at least 8,000 cycles of a
// kernel, so these graphs are large enough to be shared among many. The other tests check that the results are right.

#include "tests/backends/cpu/kernels/kernel_test.h"

namespace onnxc::test {
namespace {

using namespace ir;
using enum ElementType;

class ThreadCount : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(, ThreadCount, testing::Values("native", "wide"));

const std::vector<SymbolSizes> few_and_many_rows{{{"m", 1}}, {{"m", 3}}, {{"m", 17}}, {{"m", 130}}};

/// The whole range of `type`, from floats in [-1, 1].
Value as_integers(Value x, ElementType type) { return cast(cast(x * 1000.0, i32), type); }

TEST_P(ThreadCount, Products) {
  expect_same_bits_on_any_threads(
      [](Function& f) {
        const Dim m = Dim::symbol("m");
        // The longer sums are taken in slices, and the smaller weights stay in the cache.
        const Value x = input(f, {m, 1100});
        const Value gate = map(ScalarOp::sigmoid, {matmul(x, weight(f, {1100, 150}))});
        return Values{matmul(x, weight(f, {1100, 530})) + weight(f, {530}), gate * matmul(x, weight(f, {1100, 150})),
                      matmul(input(f, {m, 8, 40}), weight(f, {40, 90})),
                      matmul(input(f, {3, m, 200}), input(f, {3, 200, 210}))};
      },
      few_and_many_rows);
  EXPECT_EQ(lowered("packed_matmul"), 3);
  EXPECT_EQ(lowered("direct_matmul"), 1);
}

TEST_P(ThreadCount, ProductsWithCompactWeights) {
  expect_same_bits_on_any_threads(
      [](Function& f) {
        const Value x = input(f, {Dim::symbol("m"), 640});
        const Value weights = weight(f, {640, 530});
        const auto blocks = [&](ElementType type, bool round_left) {
          return f.make(Dequantize{0, 32, round_left}, {as_integers(weights, type), weight(f, {20, 530})});
        };
        const Value steps = as_f32(as_integers(x, u8)) - 100.0;
        return Values{matmul(x, as_f32(cast(weights, f16))), matmul(x, blocks(u4, false)), matmul(x, blocks(u4, true)),
                      matmul(x, blocks(i8, true)), matmul(steps * 0.1, as_f32(as_integers(weights, i8)) * 0.3)};
      },
      few_and_many_rows);
  EXPECT_EQ(lowered("packed_matmul"), 5);
}

TEST_P(ThreadCount, Convolutions) {
  expect_same_bits_on_any_threads([](Function& f) {
    const Value x = input(f, {2, 64, 23, 21});
    const Value bytes = as_f32(as_integers(x, u8)) * 0.1;
    return Values{convolve(x, weight(f, {70, 64, 3, 3}), 1, 1), convolve(x, weight(f, {50, 64, 5, 5}), 2, 2),
                  convolve(x, weight(f, {64, 16, 3, 3}), 1, 1, 4), convolve(x, weight(f, {64, 1, 5, 5}), 1, 2, 64),
                  convolve(bytes, as_f32(as_integers(weight(f, {64, 64, 3, 3}), i8)) * 0.3, 1, 1)};
  });
}

// Up to six queries go through the keys in parts, which a second round of tasks adds up. More are tiled.
TEST_P(ThreadCount, BothFormsOfAttention) {
  expect_same_bits_on_any_threads(
      [](Function& f) {
        const Dim heads = Dim::symbol("h");
        const Dim queries = Dim::symbol("s");
        const Dim keys = Dim::symbol("t");
        const Value mask = map(ScalarOp::less, {input(f, {queries, keys}), scalar(f, Scalar::from_double(f32, 0.5))});
        const Value bias = select(mask, scalar(f, Scalar::from_int(f32, 0)), scalar(f, Scalar::lowest(f32)));
        return Values{f.make(Attention{0.5}, {input(f, {heads, queries, 32}), input(f, {heads, keys, 32}),
                                              input(f, {heads, keys, 40}), bias})};
      },
      {{{"h", 1}, {"s", 1}, {"t", 5000}},
       {{"h", 3}, {"s", 6}, {"t", 900}},
       {{"h", 1}, {"s", 200}, {"t", 1300}},
       {{"h", 5}, {"s", 70}, {"t", 90}}});
  EXPECT_EQ(lowered("fused_attention"), 1);
}

TEST_P(ThreadCount, LongReductions) {
  expect_same_bits_on_any_threads(
      [](Function& f) {
        const Value x = input(f, {Dim::symbol("m"), Dim::symbol("n")});
        return Values{reduce(ReduceKind::sum, x, {0, 1}), reduce(ReduceKind::sum, x, {0}),
                      reduce(ReduceKind::sum, x, {1}),    f.make(Softmax{1}, {x}),
                      f.make(Normalize{1, 1e-5}, {x}),    f.make(Scan{ReduceKind::sum, 1}, {x})};
      },
      {{{"m", 1}, {"n", 200'003}}, {{"m", 5}, {"n", 40'001}}, {{"m", 2003}, {"n", 131}}});
}

// Updates of one position are added, or replace each other, in their order.
TEST_P(ThreadCount, ScattersWhosePositionsCollide) {
  expect_same_bits_on_any_threads([](Function& f) {
    const Value data = input(f, {100});
    const Value positions = cast(input(f, {100'000}) * 49.0 + 50.0, i64);
    const Value updates = input(f, {100'000});
    return Values{f.make(Scatter{ReduceKind::sum}, {data, positions, updates}),
                  f.make(Scatter{}, {data, positions, updates})};
  });
  EXPECT_EQ(lowered("scatter"), 2);
}

class ThreadCountInBands : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(, ThreadCountInBands, testing::Values("slow-memory"));

TEST_P(ThreadCountInBands, AnInvertedResidualBlock) {
  expect_same_bits_on_any_threads([](Function& f) {
    const Value x = transpose(input(f, {2, 96, 30, 8}), {0, 3, 1, 2});
    const Value wide = relu(convolve(x, weight(f, {24, 8, 1, 1}), 1, 0));
    const Value mixed = relu(convolve(wide, weight(f, {24, 1, 3, 3}), 1, 1, 24));
    return Values{transpose(convolve(mixed, weight(f, {8, 24, 1, 1}), 1, 0) + x, {0, 2, 3, 1})};
  });
  EXPECT_EQ(lowered("bands"), 1);
}

}  // namespace
}  // namespace onnxc::test
