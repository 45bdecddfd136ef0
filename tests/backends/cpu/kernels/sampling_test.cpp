#include "compiler/ir/formula.h"
#include "tests/backends/cpu/kernels/kernel_test.h"

namespace onnxc::test {
namespace {

using namespace ir;
using enum ElementType;

class Sampling : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(, Sampling, all_targets());

struct Filter {
  int64_t axis;
  Dim size;
  Dim taps;
};

/// Each element takes the neighbours of its place in the input, with weights that come at run time.
Value resampled(Value x, const std::vector<Filter>& filters) {
  Function& f = x.function();
  Resample op;
  Values operands{x};
  for (const auto& [axis, size, taps] : filters) {
    Formula table(f, {taps, size});
    const Dim place = floor_div(table.index(1) * x.dim(axis), max(size, 1)) + table.index(0) - 1;
    op.axes.push_back(axis);
    operands.push_back(table.finish(cast(Expr(min(max(place, 0), x.dim(axis) - 1)), i32)));
    operands.push_back(input(f, {taps, size}, x.element() == f64 ? f64 : f32));
  }
  return f.make(op, operands);
}

Dim open_size(Function& f, std::string_view name, int64_t least = 1) {
  return f.module().add_symbol(name, {least, 1000});
}

TEST_P(Sampling, ResamplesBetweenAnySizes) {
  for (const int64_t taps : {1, 4}) {
    const Graph graph = [&](Function& f) {
      const Value x = input(f, {open_size(f, "n", 0), open_size(f, "h"), open_size(f, "w")});
      return Values{resampled(x, {{1, open_size(f, "y", 0), taps}, {2, open_size(f, "x", 0), taps}})};
    };
    std::vector<SymbolSizes> sizes =
        draw_sizes(8, {{"n", {1, 3}}, {"h", {1, 9}}, {"w", {1, 90}}, {"y", {1, 20}}, {"x", {1, 90}}});
    sizes.push_back({{"n", 2}, {"h", 4}, {"w", 32}, {"y", 8}, {"x", 64}});
    sizes.push_back({{"n", 1}, {"h", 1}, {"w", 1}, {"y", 1}, {"x", 1}});
    sizes.push_back({{"n", 1}, {"h", 3}, {"w", 3}, {"y", 2}, {"x", 0}});
    expect_agreement(graph, sizes);
    EXPECT_EQ(lowered("resample"), 1);
  }
}

TEST_P(Sampling, ResamplesWithManyTaps) {
  const Graph graph = [](Function& f) {
    const Dim taps = open_size(f, "taps");
    return Values{resampled(input(f, {2, 11, 70}), {{1, 3, taps}, {2, 19, taps}})};
  };
  expect_agreement(graph, {{{"taps", 1}}, {{"taps", 7}}, {{"taps", 300}}}, {1e-4, 1e-3});
  expect_same_bits_on_any_threads(
      [](Function& f) { return Values{resampled(input(f, {40, 30, 50}), {{1, 45, 2}, {2, 99, 2}})}; });
}

TEST_P(Sampling, ResamplesAnyAxesAndTypes) {
  expect_agreement([](Function& f) {
    return Values{resampled(input(f, {5, 37}), {{1, 80, 2}}),
                  resampled(input(f, {2, 4, 5, 6}), {{1, 7, 2}, {2, 3, 2}, {3, 20, 2}}),
                  resampled(input(f, {9, 21, 3}, u8), {{0, 4, 2}, {1, 50, 2}}),
                  resampled(input(f, {6, 33}, f16), {{0, 7, 4}, {1, 9, 4}}),
                  resampled(input(f, {4, 5, 24}), {{0, 7, 2}, {1, 9, 2}}),
                  resampled(input(f, {4, 3, 9}, f64), {{0, 7, 4}, {2, 9, 4}})};
  });
  EXPECT_GE(lowered("resample"), 3);
}

/// A quarter of the taps are left out, as random integers run from 0 to 3.
Value sampled(Value images, const Dim& groups, const std::vector<Shape>& tables, ReduceKind combine) {
  Function& f = images.function();
  Values operands{images, input(f, {groups}, i64)};
  for (const Shape& shape : tables) operands.insert(operands.end(), {input(f, shape, i32) - 1, input(f, shape)});
  return f.make(SamplePoints{combine}, operands);
}

TEST_P(Sampling, SamplesPointsForAnyChannels) {
  const Graph graph = [](Function& f) {
    const Dim groups = open_size(f, "g", 0);
    const Shape table{groups, open_size(f, "p", 0), 2};
    return Values{sampled(input(f, {4, open_size(f, "c", 0), 3, 5}), groups, {table, table}, ReduceKind::sum)};
  };
  std::vector<SymbolSizes> sizes = draw_sizes(6, {{"g", {1, 3}}, {"p", {1, 40}}, {"c", {1, 100}}});
  sizes.insert(sizes.end(),
               {{{"g", 1}, {"p", 32}, {"c", 64}}, {{"g", 2}, {"p", 0}, {"c", 3}}, {{"g", 2}, {"p", 3}, {"c", 0}}});
  expect_agreement(graph, sizes);
  EXPECT_EQ(lowered("sample_points"), 2);
}

TEST_P(Sampling, SamplesFewChannelsInNarrowVectors) {
  expect_agreement([](Function& f) {
    const Shape table{2, 37, 2};
    Values results;
    for (const int64_t channels : {3, 4, 5})
      results.push_back(sampled(input(f, {4, channels, 3, 5}), 2, {table, table}, ReduceKind::sum));
    results.push_back(sampled(input(f, {4, 3, 3, 5}), 2, {{2, 5, 1, 2}, {2, 1, 7, 2}}, ReduceKind::sum));
    return results;
  });
  EXPECT_EQ(lowered("sample_points"), 4);
}

TEST_P(Sampling, GathersFromPlanesWherePointsAreFew) {
  expect_agreement([](Function& f) {
    const Value images = input(f, {4, 19, 30, 40});
    return Values{sampled(images, 3, {{3, 5, 1, 3}, {3, 1, 7, 2}}, ReduceKind::sum),
                  sampled(images, 1, {{1, 1, 4}, {1, 1, 4}}, ReduceKind::sum),
                  sampled(input(f, {4, 1, 3}), 2, {{2, 32, 1}}, ReduceKind::sum)};
  });
  EXPECT_EQ(lowered("sample_points"), 3);
}

TEST_P(Sampling, SamplesRegionsAndVolumes) {
  expect_agreement([](Function& f) {
    const Value images = input(f, {4, 17, 3, 4});
    return Values{sampled(images, 3, {{3, 5, 1, 4}, {3, 1, 7, 3}}, ReduceKind::max),
                  sampled(images, 2, {{2, 2, 1, 30}, {2, 1, 2, 20}}, ReduceKind::sum),
                  sampled(input(f, {4, 8, 3, 3, 4}), 2, std::vector<Shape>(3, {2, 9, 2}), ReduceKind::sum)};
  });
  EXPECT_EQ(lowered("sample_points"), 3);
}

}  // namespace
}  // namespace onnxc::test
