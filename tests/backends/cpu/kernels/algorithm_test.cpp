// Sorts, selections, searches, scans, scatters and Fourier transforms, against the interpreter.

#include <cmath>
#include <limits>

#include "compiler/ir/formula.h"
#include "tests/backends/cpu/kernels/kernel_test.h"

namespace onnxc::test {
namespace {

using namespace ir;
using enum ElementType;

class Algorithms : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(, Algorithms, all_targets());

const Dim m = Dim::symbol("m");
const Dim n = Dim::symbol("n");
constexpr double infinity = std::numeric_limits<double>::infinity();

Value below(Value x, double limit) { return map(ScalarOp::less, {x, scalar_like(x, limit)}); }

/// From floats in [-1, 1]: many ties, both zeros, and a few infinities and NaNs.
Value awkward(Value x) {
  const Value steps = map(ScalarOp::round, {x * 20.0});
  const Value edge = select(below(x, 0), scalar_like(x, -infinity), scalar_like(x, infinity));
  const Value ends = select(below(map(ScalarOp::abs, {x}), 0.98), steps, edge);
  return select(below(map(ScalarOp::abs, {x - 0.5}), 0.002), scalar_like(x, std::nan("")), ends);
}

/// The whole range of a 32-bit or narrower `type`.
Value integers(Value x, ElementType type) { return cast(cast(x * 2e9, i32), type); }

/// Each element is its index along the last axis.
Value rising(Function& f, const Shape& shape) {
  Formula formula(f, shape);
  return formula.finish(cast(Expr(formula.index(-1)), f32));
}

TEST_P(Algorithms, SortsByRanksAndByDigits) {
  expect_agreement(
      [](Function& f) {
        const Value x = input(f, {2, n});
        return Values{f.make(Sort{true}, {awkward(x)}), f.make(Sort{}, {x}),
                      f.make(Sort{}, {awkward(cast(x, f64)) * 0.1}), f.make(Sort{true}, {integers(x, u64)}),
                      f.make(Sort{}, {integers(x, i8)})};
      },
      {{{"n", 0}}, {{"n", 1}}, {{"n", 33}}, {{"n", 256}}, {{"n", 257}}, {{"n", 4100}}});
}

TEST_P(Algorithms, TopKOfAnyCount) {
  expect_agreement(
      [](Function& f) {
        const Value x = input(f, {2, n});
        const Dim k = input(f, {m}).dim(0);
        return Values{f.make(TopK{1, k, true}, {awkward(x)}), f.make(TopK{1, k, false}, {x}),
                      f.make(TopK{1, k, true}, {rising(f, x.shape())}), f.make(TopK{1, k, false}, {integers(x, u32)}),
                      f.make(TopK{1, k, true}, {input(f, x.shape(), i64)})};
      },
      {{{"n", 9}, {"m", 0}},
       {{"n", 9}, {"m", 9}},
       {{"n", 64}, {"m", 2}},
       {{"n", 1000}, {"m", 5}},
       {{"n", 1000}, {"m", 400}},
       {{"n", 5003}, {"m", 150}}});
}

TEST_P(Algorithms, AFewOfTheBestAlongAnyAxis) {
  expect_agreement(
      [](Function& f) {
        const Value x = input(f, {37, n, m});
        // The greatest key is also that of an empty place.
        const Value mostly_nan = select(below(x, 0.8), scalar_like(x, std::nan("")), x);
        return Values{f.make(TopK{1, 3, true}, {awkward(x)}),
                      f.make(TopK{1, 2, false}, {mostly_nan}),
                      f.make(TopK{1, 3, false}, {input(f, x.shape(), i64)}),
                      f.make(TopK{0, 8, true}, {integers(input(f, {11, 1100}), i8)}),
                      f.make(Sort{}, {awkward(input(f, {50, 5}))}),
                      f.make(TopK{0, 9, true}, {x})};
      },
      {{{"n", 3}, {"m", 1}},
       {{"n", 21}, {"m", 1}},
       {{"n", 200}, {"m", 1}},
       {{"n", 19}, {"m", 3}},
       {{"n", 9}, {"m", 35}},
       {{"n", 4}, {"m", 0}}});
}

TEST_P(Algorithms, ThreadsShareALongRowOfTopK) {
  expect_agreement([](Function& f) {
    const Value x = input(f, {1, 50'001});
    return Values{f.make(TopK{1, 300, false}, {map(ScalarOp::round, {x * 500.0})})};
  });
}

TEST_P(Algorithms, TheIndexOfAnExtremeAlongAnyAxis) {
  expect_agreement(
      [](Function& f) {
        const Value x = input(f, {2, n, m});
        const Value fixed = awkward(input(f, {3, 70, 13}));
        return Values{f.make(ArgReduce{ReduceKind::max, 1}, {awkward(x)}),
                      f.make(ArgReduce{ReduceKind::min, 1, true}, {awkward(x)}),
                      f.make(ArgReduce{ReduceKind::min, 1}, {integers(x, u8)}),
                      f.make(ArgReduce{ReduceKind::max, 1, true}, {input(f, x.shape(), i64)}),
                      f.make(ArgReduce{ReduceKind::min, 1}, {fixed}),
                      f.make(ArgReduce{ReduceKind::max, 2, true}, {fixed})};
      },
      {{{"n", 1}, {"m", 1}},
       {{"n", 16}, {"m", 1}},
       {{"n", 301}, {"m", 1}},
       {{"n", 90}, {"m", 3}},
       {{"n", 21}, {"m", 53}},
       {{"n", 5}, {"m", 0}}});
  EXPECT_EQ(lowered("arg_reduce"), 6);
}

TEST_P(Algorithms, TruePositionsOfSparseAndDenseMasks) {
  expect_agreement(
      [](Function& f) {
        const Value x = input(f, {n});
        Values results;
        for (const double limit : {-2.0, -0.95, 0.9}) {
          const Value mask = below(x, limit);
          const Dim count = to_dim(reduce(ReduceKind::sum, cast(mask, i64), {0}), "count");
          results.push_back(f.make(TruePositions{count}, {mask}));
        }
        return results;
      },
      {{{"n", 0}}, {{"n", 5}}, {{"n", 128}}, {{"n", 40'001}}});
}

TEST_P(Algorithms, SuppressesBoxes) {
  expect_agreement(
      [](Function& f) {
        const Value low = input(f, {2, n, 2});
        const Value boxes = concat({low, low + input(f, low.shape()) * 0.2 + 0.3}, 2);
        const Value scores = awkward(input(f, {2, 2, n}));
        return Values{f.make(SuppressBoxes{n}, {boxes, scores, scalar_like(low, 0.2)}),
                      f.make(SuppressBoxes{7}, {boxes, scores, scalar_like(low, 0), scalar_like(low, 12)})};
      },
      {{{"n", 0}}, {{"n", 3}}, {{"n", 330}}});
}

TEST_P(Algorithms, ScansInEitherDirection) {
  expect_agreement(
      [](Function& f) {
        const Value x = input(f, {2, n, m});
        const Value counts = input(f, x.shape(), i64);
        return Values{f.make(Scan{ReduceKind::sum, 1, false, true}, {x}),
                      f.make(Scan{ReduceKind::sum, 1, true, true}, {input(f, {2, n, 3})}),
                      f.make(Scan{ReduceKind::sum, 1, true, false}, {counts}),
                      f.make(Scan{ReduceKind::max, 1, true, true}, {awkward(x)}),
                      f.make(Scan{ReduceKind::product, 1, true, true}, {x * 0.01 + 1.0})};
      },
      {{{"n", 0}, {"m", 1}},
       {{"n", 1}, {"m", 1}},
       {{"n", 4200}, {"m", 1}},
       {{"n", 1}, {"m", 3}},
       {{"n", 9}, {"m", 83}},
       {{"n", 3}, {"m", 2100}}},
      {1e-4, 1e-3});
}

TEST_P(Algorithms, ThreadsShareALongScanWithoutChangingABit) {
  expect_same_bits_on_any_threads([](Function& f) {
    const Value x = input(f, {100'003});
    return Values{f.make(Scan{ReduceKind::sum, 0}, {x}), f.make(Scan{ReduceKind::sum, 0, true, true}, {x})};
  });
}

TEST_P(Algorithms, ASumOfNonNegativeTermsNeverFalls) {
  expect_agreement([](Function& f) {
    const Value sums = f.make(Scan{ReduceKind::sum, 0}, {relu(input(f, {9000}))});
    return Values{map(ScalarOp::less, {slice(sums, 0, 1, 8999), slice(sums, 0, 0, 8999)})};
  });
}

TEST_P(Algorithms, ScattersRowsAndElements) {
  expect_agreement(
      [](Function& f) {
        const Value data = input(f, {41, n});
        const Value updates = input(f, {m, n});
        // Row -1 drops its updates.
        const Value rows = cast(input(f, {m}) * 20.9 + 21.0, i64) - 1.0;
        const Value jitter = cast(below(input(f, {m, n}), -0.9), i64);
        const auto positions = [&](bool in_rows) {
          Formula formula(f, updates.shape());
          Expr row = formula.read(rows, {formula.index(0)});
          if (!in_rows) row = maximum(row - formula.read(jitter, formula.index()), Dim(-1));
          return formula.finish(row * Expr(n) + Expr(formula.index(1)));
        };
        return Values{f.make(Scatter{}, {data, positions(true), updates}),
                      f.make(Scatter{ReduceKind::sum}, {data, positions(true), updates * 2.0}),
                      f.make(Scatter{ReduceKind::max}, {data, positions(false), updates})};
      },
      {{{"m", 0}, {"n", 5}}, {{"m", 5}, {"n", 0}}, {{"m", 60}, {"n", 3}}, {{"m", 120}, {"n", 541}}});
  EXPECT_EQ(lowered("scatter"), 3);
}

TEST_P(Algorithms, ThreadsShareTheRowsOfAScatterWithinRows) {
  expect_agreement(
      [](Function& f) {
        const Value data = input(f, {m, 90, n});
        const Value updates = input(f, {m, 50, n});
        const Value places = cast(input(f, updates.shape()) * 89.9, i64);
        Formula formula(f, updates.shape());
        const Expr place = checked_index(formula.read(places, formula.index()), 90);
        const Expr position = (Expr(90 * formula.index(0)) + place) * Expr(n) + Expr(formula.index(2));
        return Values{f.make(Scatter{ReduceKind::sum}, {data, formula.finish(position), updates})};
      },
      {{{"m", 1}, {"n", 1}}, {{"m", 7}, {"n", 77}}});
}

/// Each factor that has a butterfly, squares that are not full, and primes.
TEST_P(Algorithms, FourierTransformsOfFixedLengths) {
  expect_agreement([](Function& f) {
    const Value complex = input(f, {2, 130, 2});
    const Value real = input(f, {2, 400, 1});
    return Values{f.make(Fourier{1024}, {complex}),          f.make(Fourier{105, true}, {complex}),
                  f.make(Fourier{143}, {complex}),           f.make(Fourier{67}, {complex}),
                  f.make(Fourier{400, false, true}, {real}), f.make(Fourier{134, true}, {real}),
                  f.make(Fourier{75, false, true}, {real}),  f.make(Fourier{96, true, true}, {complex})};
  });
  EXPECT_EQ(lowered("fourier"), 8);
}

TEST_P(Algorithms, FourierTransformsOfOpenLengths) {
  expect_agreement(
      [](Function& f) {
        const Value x = input(f, {m, n, 2});
        return Values{f.make(Fourier{n}, {x}), f.make(Fourier{n + 1, true, true}, {x})};
      },
      {{{"m", 1}, {"n", 1}},
       {{"m", 0}, {"n", 70}},
       {{"m", 2}, {"n", 7}},
       {{"m", 2}, {"n", 64}},
       {{"m", 1}, {"n", 95}},
       {{"m", 3}, {"n", 480}}});
}

TEST_P(Algorithms, ALongFourierTransformOfOpenLengthNeedsNoMatrix) {
  expect_same_bits_on_any_threads([](Function& f) { return Values{f.make(Fourier{n}, {input(f, {2, n, 2})})}; },
                                  {{{"n", 1 << 18}}});
}

TEST_P(Algorithms, FourierTransformsKeepTheDigitsOfFloat64) {
  expect_agreement(
      [](Function& f) {
        const Value x = input(f, {1, 720, 1}, f64);
        return Values{f.make(Fourier{720}, {x}), f.make(Fourier{101}, {x})};
      },
      {{}}, {0, 1e-12});
}

TEST_P(Algorithms, AFourierTransformReadsItsFramesWhereTheyLie) {
  expect_agreement(
      [](Function& f) {
        Formula frames(f, {m, 128, 1});
        const Value signal = input(f, {n});
        input(f, {m});
        const Value x = frames.finish(frames.read(signal, {20 * frames.index(0) + frames.index(1)}));
        return Values{f.make(Fourier{128, false, true}, {x * weight(f, {128, 1})})};
      },
      {{{"m", 5}, {"n", 208}}});
  EXPECT_EQ(lowered("fft"), 1);
  EXPECT_EQ(lowered("compute"), 0);
}

}  // namespace
}  // namespace onnxc::test
