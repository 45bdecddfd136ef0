// The ways in which the loops of a formula can run, at sizes on both sides of each choice.

#include "compiler/ir/formula.h"
#include "tests/backends/cpu/kernels/kernel_test.h"

namespace onnxc::test {
namespace {

using namespace ir;
using enum ElementType;

class Schedules : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(, Schedules, all_targets());

/// Each of `lengths` as the size "w", with a few rows "h".
std::vector<SymbolSizes> rows_of(std::initializer_list<int64_t> lengths) {
  std::vector<SymbolSizes> sizes;
  for (const int64_t length : lengths) sizes.push_back({{"h", 1 + std::ssize(sizes) * 5 % 12}, {"w", length}});
  return sizes;
}

const Dim h = Dim::symbol("h", {1, 99});
const Dim w = Dim::symbol("w", {1, 9999});

/// Reads the last axis of a matrix at `source(index)`.
Value resampled(Value x, const Dim& length, const std::function<Dim(const Dim&)>& source) {
  Formula formula(x.function(), {x.dim(0), length});
  return formula.finish(formula.read(x, {formula.index(0), source(formula.index(1))}));
}

/// Over the last two axes, padded by half a window.
Value max_pool(Value x, int64_t side, int64_t stride) {
  Formula formula(x.function(), {ceil_div(x.dim(0), stride), ceil_div(x.dim(1), stride)});
  return formula.finish(Expr::reduce(ReduceKind::max, side, [&](const Dim& down) {
    return Expr::reduce(ReduceKind::max, side, [&](const Dim& across) {
      const Dim row = formula.index(0) * stride + down - side / 2;
      const Dim column = formula.index(1) * stride + across - side / 2;
      return select(in_bounds(row, x.dim(0)) && in_bounds(column, x.dim(1)), formula.read(x, {row, column}),
                    Expr::constant(identity_of(ReduceKind::max, x.element())));
    });
  }));
}

TEST_P(Schedules, PaddingsOfEveryKind) {
  expect_agreement(
      [](Function& f) {
        const Value x = input(f, {h, w});
        const auto clamped = [](const Dim& at) { return min(max(at - 3, 0), w - 1); };
        const auto wrapped = [](const Dim& at) { return mod(at - 19, w); };
        const auto mirrored = [](const Dim& at) {
          const Dim phase = mod(at - 2, max(2 * w - 2, 1));
          return min(max(min(phase, 2 * w - 2 - phase), 0), w - 1);
        };
        return Values{pad(x, Shape{1, 17}, Shape{2, 1}, Scalar::from_int(f32, 7)), resampled(x, w + 5, clamped),
                      resampled(input(f, {h, w}, f16), w + 20, wrapped), resampled(x, w + 4, mirrored),
                      pad(input(f, {h, w, 3}, u8), Shape{1, 2, 0}, Shape{0, 2, 0}, Scalar::from_int(u8, 9))};
      },
      rows_of({1, 2, 3, 15, 16, 17, 31, 47, 64, 130, 9001}), exactly);
}

TEST_P(Schedules, WindowsAlongTheLastAxis) {
  expect_agreement(
      [](Function& f) {
        // Square roots make NaNs, which a window must pass on.
        const Value x = map(ScalarOp::sqrt, {input(f, {h, w}) + 0.99});
        return Values{x,
                      max_pool(x, 3, 1),
                      max_pool(x, 3, 2),
                      max_pool(x, 5, 3),
                      max_pool(x, 7, 7),
                      max_pool(input(f, {h, w}, i8), 3, 2),
                      max_pool(input(f, {11, 20}), 7, 1),
                      max_pool(input(f, {9, 128}, f32), 3, 1)};
      },
      rows_of({1, 2, 7, 16, 33, 64, 97, 200, 2050, 4200}), exactly);
}

TEST_P(Schedules, DepthwiseConvolutionsWithChannelsFirst) {
  expect_agreement(
      [](Function& f) {
        const Value x = input(f, {1, 3, h, w});
        return Values{relu(convolve(x, weight(f, {3, 1, 5, 5}), 1, 2, 3)),
                      convolve(x, weight(f, {6, 1, 3, 3}), 2, 1, 3),
                      convolve(input(f, {h, 2, w}), weight(f, {2, 1, 31}), 1, 15, 2)};
      },
      rows_of({1, 4, 18, 50, 64, 161, 2051}));
  EXPECT_EQ(lowered("compute"), 3);
}

TEST_P(Schedules, DilatedWindowsAndFewChannels) {
  expect_agreement(
      [](Function& f) {
        const Value x = input(f, {2, 2, h, w});
        const Conv dilated{{1, 3}, {2, 4}, {4, 0}, {1, 9}, 2};
        const Value pixels = transpose(input(f, {1, h, w, 24}), {0, 3, 1, 2});
        return Values{f.make(dilated, {x, weight(f, {2, 1, 3, 3})}), max_pool(input(f, {h, w}, f16), 3, 1),
                      transpose(convolve(pixels, weight(f, {24, 1, 3, 3}), 1, 1, 24), {0, 2, 3, 1})};
      },
      rows_of({1, 7, 26, 400}));
}

/// Each group of `rows` rows is a matrix times the `rows + 2` rows of `x` around it, as in Winograd's method.
Value transformed(Value x, int64_t rows) {
  const Value factors = weight(x.function(), {rows, rows + 2});
  Formula formula(x.function(), x.shape());
  return formula.finish(formula.read(x, formula.index()) + Expr::reduce(ReduceKind::sum, rows + 2, [&](const Dim& k) {
                          const Dim row = floor_div(formula.index(0), rows) * rows + k - 1;
                          return formula.read(factors, {mod(formula.index(0), rows), k}) *
                                 select(in_bounds(row, x.dim(0)), formula.read(x, {row, formula.index(1)}),
                                        Expr::constant(f32, 0));
                        }));
}

TEST_P(Schedules, RowsThatShareTheirLoads) {
  expect_agreement(
      [](Function& f) {
        return Values{transformed(input(f, {h, w}), 4), transformed(input(f, {7, w}), 2),
                      transformed(input(f, {6, 40}), 6), matmul(input(f, {h, 11}, i32), input(f, {11, w}, i32))};
      },
      rows_of({1, 16, 33, 70, 5000}));
}

TEST_P(Schedules, StridesInBothDirections) {
  expect_agreement(
      [](Function& f) {
        Values results;
        for (const int64_t step : {-1, 2, -3, 4, 7, 9}) {
          const Value x = input(f, {h, w}, step == 2 ? i64 : step == 4 ? u8 : f32);
          results.push_back(slice(x, 1, step < 0 ? w - 1 : 0, ceil_div(w, std::abs(step)), step));
        }
        return results;
      },
      rows_of({1, 5, 16, 31, 32, 100, 145}), exactly);
}

TEST_P(Schedules, ShortRows) {
  expect_agreement(
      [](Function& f) {
        Values results;
        for (const int64_t length : {2, 3, 4, 7, 10, 13}) {
          const Value x = input(f, {w, length});
          results.insert(results.end(), {f.make(Softmax{1}, {x}), x * input(f, {length}), swap_axes(x, 0, 1),
                                         swap_axes(input(f, {h, length, w}, length == 3 ? u8 : f32), 1, 2)});
        }
        return results;
      },
      rows_of({1, 15, 16, 37, 3000}));
}

TEST_P(Schedules, SoftmaxesOfAnyLength) {
  expect_agreement(
      [](Function& f) {
        Values results;
        for (const Dim& length : {w, Dim(17), Dim(24), h})
          results.push_back(f.make(Softmax{1}, {input(f, {3, length})}));
        return results;
      },
      rows_of({1, 6, 16, 17, 63, 64, 100}));
}

TEST_P(Schedules, ColumnsThatShareReductions) {
  expect_agreement(
      [](Function& f) {
        const Value x = input(f, {h, 21, w});
        const Value centered = x - mean(x, {1});
        return Values{f.make(Softmax{1}, {x}), f.make(Softmax{0}, {input(f, {5, 3, w}, f64)}) * 2.0, centered};
      },
      rows_of({1, 2, 17, 65, 700}));
  EXPECT_EQ(lowered("compute"), 3);
}

TEST_P(Schedules, ReductionsInPieces) {
  expect_agreement(
      [](Function& f) {
        const Value x = input(f, {Dim::symbol("rows"), Dim::symbol("columns")});
        const Value long_row = input(f, {1, 40'003});
        return Values{
            reduce(ReduceKind::sum, x, {0, 1}),      reduce(ReduceKind::max, x, {0}),
            reduce(ReduceKind::min, x, {1}) + 1,     reduce(ReduceKind::sum, input(f, {2, 3001, 20}, i32), {1}),
            f.make(Softmax{1}, {long_row}) * 1000.0, f.make(Normalize{1, 1e-5}, {long_row})};
      },
      {{{"rows", 0}, {"columns", 3}},
       {{"rows", 1}, {"columns", 1}},
       {{"rows", 130}, {"columns", 70}},
       {{"rows", 2}, {"columns", 16'385}}},
      {1e-4, 1e-3});
}

TEST_P(Schedules, TransposesOfEveryWidth) {
  expect_agreement(
      [](Function& f) {
        Values results;
        for (const ElementType type : {boolean, u8, f16, f32, i64})
          results.push_back(swap_axes(input(f, {37, w}, type), 0, 1));
        // Depth to space, whose last axis is too short for a square by itself.
        results.push_back(transpose(input(f, {3, w, 2, 2, 24}), {4, 0, 2, 1, 3}));
        return results;
      },
      {{{"w", 7}}, {{"w", 16}}, {{"w", 50}}}, exactly);
}

}  // namespace
}  // namespace onnxc::test
