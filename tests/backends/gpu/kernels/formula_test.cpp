#include <gmock/gmock.h>

#include <cmath>

#include "compiler/ir/formula.h"
#include "compiler/support/error.h"
#include "tests/backends/gpu/kernels/gpu_test.h"

namespace onnxc::test {
namespace {

using namespace ir;
using enum ElementType;
using testing::HasSubstr;
using testing::Not;

using Formulas = GpuTest;

/// One kernel for all of them compiles faster.
Value stacked(std::initializer_list<ScalarOp> ops, const Values& operands) {
  Values results;
  for (const ScalarOp op : ops) results.push_back(cast(map(op, operands), operands.front().element()));
  return concat(results, 0);
}

TEST_F(Formulas, ArithmeticOnEveryPairOfEdgeValues) {
  using enum ScalarOp;
  std::vector<Tensor> inputs;
  for (const ElementType type : {i8, u16, i32, i64, f32, f64}) {
    Tensor edges = Tensor::from_ints(type, {10}, Ints{0, 0, 0, 1, -1, 2, -7, 5, 31, 64});
    edges.set(0, Scalar::lowest(type));
    edges.set(1, Scalar::highest(type));
    if (is_float(type)) edges.set(9, Scalar::from_double(type, std::nan("")));
    inputs.push_back(edges);
  }
  const Graph graph = [&](Function& f) {
    Values results;
    for (const Tensor& edges : inputs) {
      const Value x = input(f, {10}, edges.type());
      const Values pairs{reshape(x, {10, 1}), x};
      results.push_back(is_float(x.element())
                            ? stacked({add, mul, div, mod, pow, min, equal, less_equal}, pairs)
                            : stacked({add, sub, mul, div, mod, pow, max, less, shift_left, shift_right},
                                      {map(abs, {pairs[0]}) - pairs[0] * 2, x}));
    }
    return results;
  };
  expect_agreement_on(graph, {inputs}, {1e-6, 1e-38});
}

TEST_F(Formulas, SmallAndNarrowElements) {
  expect_agreement(
      [](Function& f) {
        const Value x = input(f, {3, 5}) * 7;
        return Values{cast(swap_axes(cast(x, i4), 0, 1), u2), cast(cast(x, f8e4m3fn), f16) + input(f, {5}, f16),
                      cast(swap_axes(input(f, {3, 7}, u4), 0, 1), boolean)};
      },
      {{}}, exactly);
}

TEST_F(Formulas, SmallRowsOfAnyLength) {
  expect_agreement(
      [](Function& f) {
        const Value x = input(f, {Dim::symbol("a"), Dim::symbol("b")});
        return Values{f.make(Softmax{1}, {x}), reduce(ReduceKind::max, x, {0})};
      },
      {{{"a", 3}, {"b", 150}}, {{"a", 0}, {"b", 5}}, {{"a", 5}, {"b", 0}}});
}

TEST_F(Formulas, SmallNormsAndReductions) {
  expect_agreement([](Function& f) {
    return Values{f.make(Normalize{1, 1e-5}, {input(f, {2, 768})}) * weight(f, {768}),
                  f.make(Softmax{1}, {input(f, {21, 10})}), mean(input(f, {4, 3, 50}, f64), {0, 2}),
                  reduce(ReduceKind::min, input(f, {2, 40}, boolean), {1})};
  });
}

TEST_F(Formulas, LargeTensors) {
  const Graph graph = [](Function& f) {
    const Value x = input(f, {2, 40004});
    const Value image = input(f, {1, 8, 130, 128});
    return Values{x - reduce(ReduceKind::max, x, {1}),
                  f.make(Conv{{1, 1}, {1, 1}, {1, 1}, {1, 1}, 8}, {image, weight(f, {8, 1, 3, 3})})};
  };
  expect_agreement(graph);
}

TEST_F(Formulas, NoKernelTakesTheHundredPartsOfAConcat) {
  const Graph graph = [](Function& f) {
    Values parts;
    for (int k = 0; k < 100; ++k) parts.push_back(input(f, {2, 1 + k % 3}));
    return Values{concat(parts, 1)};
  };
  expect_agreement(graph);
  const GpuProgram program(graph, options_);
  for (const auto& node : program.module().entry->nodes()) EXPECT_LT(node->operands().size(), 56);
}

TEST_F(Formulas, SmallScattersScansAndSorts) {
  expect_agreement(
      [](Function& f) {
        const Value x = input(f, {2, Dim::symbol("n")});
        const Value ties = input(f, x.shape(), i32);
        const Values scattered{input(f, {2, 3}), input(f, x.shape(), i64), x};
        return Values{f.make(Scan{ReduceKind::sum, 1}, {x}), f.make(Scan{ReduceKind::max, 0}, {ties}),
                      f.make(Sort{false}, {map(ScalarOp::sqrt, {x})}), f.make(Sort{true}, {ties}),
                      f.make(Scatter{}, scattered)};
      },
      {{{"n", 0}}, {{"n", 1}}, {{"n", 261}}});
}

TEST_F(Formulas, SmallSelectionsAndBackwardScans) {
  expect_agreement(
      [](Function& f) {
        const Value low = input(f, {2, Dim::symbol("n"), 2});
        const Value scores = as_f32(input(f, {2, 2, low.dim(1)}, i32)) - 1.0;
        const Values boxes{concat({low, low + 0.5}, 2), scores, scalar_like(low, 0.1), scalar_like(low, -1)};
        return Values{f.make(SuppressBoxes{20}, boxes), f.make(TopK{1, 1, true}, {scores}),
                      f.make(Scan{ReduceKind::sum, 2, true, true}, {scores})};
      },
      {{{"n", 1}}, {{"n", 300}}});
}

TEST_F(Formulas, SmallScattersToDistinctPositions) {
  const Graph graph = [](Function& f) {
    const Value positions = constant(f, Tensor::from_ints(i64, {4}, Ints{4999, 0, 4096, 4095}));
    const Value data = input(f, {5000});
    return Values{f.make(Scatter{ReduceKind::sum, true}, {data, positions, input(f, {4})})};
  };
  expect_agreement(graph);
  const Rule in_place = [](const Node& node) -> std::optional<Values> {
    if (node.as<Scatter>() == nullptr) return std::nullopt;
    return node.function().make_results(Scatter{ReduceKind::sum, true, true}, node.operands());
  };
  more_passes_ = {{"in-place", [&](Module& module) { return module.entry->rewrite(in_place); }}};
  expect_agreement(graph);
}

// The threads that see the bad index must still reach the barriers of the norm.
TEST_F(Formulas, SmallGatherFailsOnAnIndexOutOfRange) {
  GpuProgram program(
      [](Function& f) {
        return Values{f.make(Normalize{1, 1e-5}, {gather(weight(f, {5, 200}), input(f, {3}, i64), 0)})};
      },
      options_);
  EXPECT_NO_THROW(program.run({tensor("i64[3]{-5, 4, 0}")}));
  for (const char* indices : {"i64[3]{0, 5, 0}", "i64[3]{0, 0, -9000000000000000000}"}) {
    EXPECT_THAT([&] { program.run({tensor(indices)}); }, testing::ThrowsMessage<UserError>(HasSubstr("out of range")));
  }
}

std::string kernel_text(const Graph& graph) {
  const std::string source = GpuProgram(graph, {.dialect = backends::gpu::Dialect::cuda}).kernels().source();
  return source.substr(source.find("{\n", source.find("\nKERNEL")));
}

TEST(GpuKernels, IndicesHave32BitsAndAccessesAreWideWhereThatIsProved) {
  const auto scaled = [](const Shape& shape) { return [shape](Function& f) { return Values{input(f, shape) * 2}; }; };
  EXPECT_THAT(kernel_text(scaled({512, 512})), AllOf(HasSubstr("float4*"), Not(HasSubstr(" long v"))));
  EXPECT_THAT(kernel_text(scaled({511, 511})), Not(HasSubstr("float4*")));
  EXPECT_THAT(kernel_text(scaled({1 << 16, 1 << 16})), HasSubstr(" long v"));
}

TEST(GpuKernels, OpenSizesHave32BitIndicesInTheRunsThatAllowIt) {
  const backends::gpu::KernelOptions options{.dialect = backends::gpu::Dialect::cuda};
  const GpuProgram program(
      [](Function& f) { return Values{swap_axes(input(f, {Dim::symbol("a"), Dim::symbol("b")}), 0, 1)}; }, options);
  backends::gpu::KernelSet kernels(options);
  const backends::KernelLaunch small = kernels.add(program.module().entry->results()[0].node());
  ASSERT_EQ(small.further.size(), 1);
  const backends::KernelLaunch& exact = small.further[0];
  EXPECT_THAT(kernels.source({&small.kernel, 1}), Not(HasSubstr(" long v")));
  EXPECT_THAT(kernels.source({&exact.kernel, 1}), HasSubstr(" long v"));
  for (const int64_t side : {1, 20'000, 40'000, 400'000}) {
    const auto blocks = [&](const auto& launch) {
      return evaluate(launch.blocks[0], [&](const Atom&) { return side; });
    };
    EXPECT_EQ(blocks(small) > 0, side <= 20'000) << side;
    EXPECT_EQ(blocks(exact) > 0, side > 20'000) << side;
  }
}

// The sizes are small, but what the formula makes of them is not.
TEST_F(Formulas, LargeProductsOfIndicesKeep64Bits) {
  expect_agreement(
      [](Function& f) {
        Formula formula(f, input(f, {Dim::symbol("n")}).shape());
        const Dim& k = formula.index(0);
        const Expr either = select(less(k, Dim(7)), Expr(k + 1), Expr(k * k));
        return Values{formula.finish(mod(k * k * k * 11, 1'000'003)), formula.finish(either * either * either)};
      },
      {{{"n", 20}}, {{"n", 1200}}}, exactly);
}

TEST_F(Formulas, SmallVectorsOfHalves) {
  expect_agreement(
      [](Function& f) {
        Values results;
        for (const ElementType type : {f16, bf16}) {
          const Value x = input(f, {33, 512}, type);
          results.push_back(x + cast(input(f, {512}) * 70'000, type));
        }
        return results;
      },
      {{}}, exactly);
}

TEST(GpuKernels, NodesOfOneStructureShareAKernel) {
  const GpuProgram program(
      [](Function& f) {
        const Value hidden = matmul(input(f, {64, 64}), weight(f, {64, 64}));
        return Values{matmul(hidden, weight(f, {64, 64}))};
      },
      {});
  EXPECT_EQ(program.launch_count(), 2);
  EXPECT_EQ(program.kernels().kernels().size(), 1);
}

TEST(GpuKernels, OnlyLongReductionsWithFewResultsAreSplit) {
  const auto launches = [](const Shape& shape) {
    return GpuProgram([&](Function& f) { return Values{reduce(ReduceKind::sum, input(f, shape), {1})}; }, {})
        .launch_count();
  };
  EXPECT_EQ(launches({1, 1 << 28}), 2);
  EXPECT_EQ(launches({1, 1000}), 1);
  EXPECT_EQ(launches({1000, 1 << 20}), 1);
}

}  // namespace
}  // namespace onnxc::test
