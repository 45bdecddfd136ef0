#include <array>
#include <limits>

#include "tests/backends/cpu/kernels/kernel_test.h"

namespace onnxc::test {
namespace {

using namespace ir;

class DirectContractions : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(, DirectContractions, all_targets());

constexpr Tolerance long_sums{1e-4, 5e-4};

/// A matrix that is stored as it is, or transposed.
Value matrix(Function& f, const Dim& rows, const Dim& columns, bool transposed, ElementType type = ElementType::f32) {
  return transposed ? swap_axes(input(f, {columns, rows}, type), 0, 1) : input(f, {rows, columns}, type);
}

TEST_P(DirectContractions, FixedShapesInEachOrientation) {
  expect_agreement([&](Function& f) {
    Values results;
    for (int k = 0; k < 16; ++k) {
      const int64_t rows = k < 8 ? draw(1, 8) : draw(9, 40);
      const int64_t depth = draw(2, 90);
      const int64_t columns = draw(5, 130);
      const Value left = matrix(f, rows, depth, k % 4 == 3);
      const Value product = matmul(left, matrix(f, depth, columns, k % 3 != 0));
      results.push_back(relu(product + input(f, {rows, columns})));
    }
    return results;
  });
  EXPECT_EQ(lowered("direct_matmul"), 16);
  EXPECT_EQ(lowered("compute"), 0);
}

TEST_P(DirectContractions, OpenShapesInEachOrientation) {
  std::vector<SymbolSizes> sizes = draw_sizes(40, {{"m", {0, 12}}, {"k", {0, 40}}, {"n", {0, 70}}});
  sizes.insert(sizes.end(), {{{"m", 270}, {"k", 660}, {"n", 19}},
                             {{"m", 1}, {"k", 4200}, {"n", 70}},
                             {{"m", 3}, {"k", 9}, {"n", 2100}},
                             {{"m", 10}, {"k", 70}, {"n", 600}},
                             {{"m", 30}, {"k", 70}, {"n", 1}}});
  const Graph graph = [](Function& f) {
    const auto [m, k, n] = std::array{Dim::symbol("m"), Dim::symbol("k"), Dim::symbol("n")};
    Values results;
    for (const auto& [left, right] : {std::pair(false, false), {false, true}, {true, false}}) {
      const Value a = matrix(f, m, k, left);
      results.push_back(matmul(a, matrix(f, k, n, right)));
    }
    return results;
  };
  expect_agreement(graph, sizes, long_sums);
  expect_same_bits_on_any_threads(graph, {sizes.end() - 5, sizes.end()});
}

TEST_P(DirectContractions, ALongSumWithFewResults) {
  const Graph graph = [](Function& f) {
    const Value x = input(f, {Dim::symbol("k"), 11});
    return Values{matmul(swap_axes(x, 0, 1), x)};
  };
  const std::vector<SymbolSizes> sizes{{{"k", 0}}, {{"k", 5}}, {{"k", 1024}}, {{"k", 4099}}};
  expect_agreement(graph, sizes, long_sums);
  expect_same_bits_on_any_threads(graph, sizes);
}

TEST_P(DirectContractions, FewColumnsAreDotProducts) {
  expect_agreement(
      [&](Function& f) {
        const Value x = input(f, {Dim::symbol("m"), 77});
        return Values{matmul(x, weight(f, {77, 1})), relu(matmul(x, weight(f, {77, 2}))), matmul(x, input(f, {77, 2}))};
      },
      {{{"m", 1}}, {{"m", 6}}, {{"m", 29}}});
  EXPECT_EQ(lowered("direct_matmul"), 3);
}

TEST_P(DirectContractions, BatchesOfTinyMatrices) {
  expect_agreement(
      [&](Function& f) {
        const Dim b = Dim::symbol("b");
        return Values{matmul(input(f, {b, 4, 4}), input(f, {b, 4, 4})),
                      matmul(input(f, {b, 3, 3}), swap_axes(input(f, {b, 3, 3}), 1, 2)),
                      matmul(input(f, {b, 11, 7}), input(f, {b, 7, 5})), matmul(input(f, {b, 9, 3}), input(f, {3, 3}))};
      },
      {{{"b", 0}}, {{"b", 1}}, {{"b", 37}}});
}

TEST_P(DirectContractions, Float64KeepsItsPrecision) {
  constexpr ElementType f64 = ElementType::f64;
  expect_agreement(
      [&](Function& f) {
        const Value x = input(f, {Dim::symbol("m"), 420}, f64);
        return Values{matmul(x, matrix(f, 420, 53, false, f64)), matmul(x, matrix(f, 420, 21, true, f64)) * 0.1,
                      convolve(input(f, {1, 5, 9, 8}, f64), input(f, {7, 5, 3, 3}, f64), 1, 1)};
      },
      {{{"m", 1}}, {{"m", 5}}, {{"m", 23}}}, {1e-12, 1e-12});
  EXPECT_EQ(lowered("direct_matmul") + lowered("planar_conv"), 3);
}

TEST_P(DirectContractions, ATransposedResultNeedsNoCopy) {
  expect_agreement([&](Function& f) {
    const Value rows = reshape(swap_axes(input(f, {3, 5, 6, 20}), 0, 1), {5, 18, 20});
    const Value product = matmul(rows, swap_axes(input(f, {5, 24, 20}), 1, 2));
    return Values{swap_axes(reshape(product, {5, 3, 6, 24}), 0, 1)};
  });
  EXPECT_EQ(lowered("compute"), 0);
}

TEST_P(DirectContractions, AnInfinityStaysInItsRowOrColumn) {
  const Graph graph = [](Function& f) {
    const Value x = input(f, {Dim::symbol("m"), 19});
    return Values{matmul(x, input(f, {19, 21})), matmul(x, matrix(f, 19, 21, true))};
  };
  const Inputs inputs = [](const Module& module, int run) {
    std::vector<Tensor> tensors = random_inputs(module, {{"m", run == 0 ? 3 : 11}});
    for (Tensor& tensor : tensors)
      tensor.set(19, Scalar::from_double(ElementType::f32, std::numeric_limits<double>::infinity()));
    return tensors;
  };
  expect_agreement(graph, 2, inputs, {1e-4, 1e-4});
}

Value planar(Value x, Value weights, const Conv& op) {
  return x.function().make(
      PlanarConv{op.strides, op.dilations, op.pads_before, op.pads_after, op.groups, Expr::accumulator()},
      {x, weights});
}

TEST_P(DirectContractions, PlanarConvolutionsOfRandomWindows) {
  expect_agreement([&](Function& f) {
    Values results;
    for (int k = 0; k < 12; ++k) {
      Conv op{.groups = k % 2 == 0 ? 1 : draw(2, 3)};
      Shape shape{draw(1, 2), op.groups * draw(1, 9)};
      Ints kernel{op.groups * draw(1, 11), shape[1].value() / op.groups};
      for (int64_t axis = 0; axis <= k % 3; ++axis) {
        kernel.push_back(draw(1, 3));
        shape.emplace_back(axis == k % 3 ? draw(7, 40) : draw(7, 9));
        op.strides.push_back(draw(1, 3));
        op.dilations.push_back(draw(1, 3));
        op.pads_before.emplace_back(draw(0, 3));
        op.pads_after.emplace_back(draw(0, 2));
      }
      const Value x = input(f, shape);
      results.push_back(relu(planar(x, weight(f, kernel), op)));
    }
    return results;
  });
}

TEST_P(DirectContractions, PlanarConvolutionsOverSeveralBlocks) {
  const Graph graph = [](Function& f) {
    const auto [h, w] = std::array{Dim::symbol("h", {1, 999}), Dim::symbol("w", {1, 999})};
    const Conv same{{1, 1}, {1, 1}, {1, 1}, {1, 1}, 1};
    const Value channels_last = transpose(input(f, {1, h, w, 21}), {0, 3, 1, 2});
    return Values{
        planar(channels_last, weight(f, {3, 21, 3, 3}), same),
        planar(relu(input(f, {1, 4, h, w})), weight(f, {140, 4, 3, 3}), same),
        planar(reshape(input(f, {2, 2, h, w}), {2, 2, h * w}), weight(f, {22, 1, 10}), {{3}, {1}, {5}, {5}, 2}),
        planar(reshape(input(f, {1, 2, h, w}), {1, 2, h * w}), weight(f, {1, 2, 800}), {{2}, {1}, {400}, {400}, 1})};
  };
  const std::vector<SymbolSizes> sizes{{{"h", 1}, {"w", 1}}, {{"h", 37}, {"w", 30}}, {{"h", 5}, {"w", 270}}};
  expect_agreement(graph, sizes, long_sums);
  EXPECT_EQ(lowered("compute"), 0);
  expect_same_bits_on_any_threads(graph, sizes);
}

}  // namespace
}  // namespace onnxc::test
