#include <random>

#include "compiler/interpreter/interpreter.h"
#include "tests/backends/gpu/kernels/gpu_test.h"

namespace onnxc::test {
namespace {

using namespace ir;
using enum ElementType;

using Contractions = GpuTest;

/// The inputs are rounded beforehand, so that the reference sees what tensor cores see.
Value narrow_product(Function& f, ElementType type, const Dim& rows, int64_t depth, int64_t columns) {
  const Value left = cast(input(f, {rows, depth}, type), f32);
  const Value packed = f.make(Pack{1}, {cast(weight(f, {depth, columns}), type)});
  return f.make(PackedMatMul{columns, Expr::accumulator(), true}, {left, packed});
}

TEST_F(Contractions, SmallProductsOfFewRows) {
  expect_agreement([](Function& f) {
    return Values{map(ScalarOp::gelu, {matmul(input(f, {1, 300}), weight(f, {300, 40})) + weight(f, {40})}),
                  matmul(input(f, {2, 7, 9}), input(f, {2, 9, 5}))};
  });
}

TEST_F(Contractions, SmallTiles) {
  options_.wanted_blocks = 1;
  expect_agreement([](Function& f) {
    const Value product = matmul(input(f, {67, 36}), weight(f, {36, 52})) + weight(f, {52});
    return Values{map(ScalarOp::max, {product, input(f, {67, 52})})};
  });
}

TEST_F(Contractions, SmallPaddedConvolutionInGroups) {
  options_.wanted_blocks = 2;
  expect_agreement([](Function& f) {
    const Value x = input(f, {1, 22, 9, 5});
    return Values{f.make(Conv{{2, 1}, {1, 2}, {1, 2}, {1, 0}, 2}, {x, weight(f, {42, 11, 3, 3})})};
  });
}

TEST_F(Contractions, SmallProductOnTensorCores) {
  options_.tensor_cores = true;
  options_.wanted_blocks = 1;
  expect_agreement([](Function& f) { return Values{narrow_product(f, f16, 50, 70, 30)}; });
}

TEST_F(Contractions, ProductsOfAnyShape) {
  std::vector<SymbolSizes> sizes = seeded_sizes(10, {{"b", 2}, {"m", 70}, {"k", 150}, {"n", 70}});
  sizes.push_back({{"b", 1}, {"m", 5}, {"k", 0}, {"n", 3}});
  expect_agreement(
      [](Function& f) {
        const auto [b, m, k, n] = std::array{Dim::symbol("b"), Dim::symbol("m"), Dim::symbol("k"), Dim::symbol("n")};
        const Value left = input(f, {b, m, k});
        return Values{matmul(left, input(f, {b, k, n})) * input(f, {m, 1})};
      },
      sizes);
}

TEST_F(Contractions, LongSumsInSmallTiles) {
  expect_agreement([](Function& f) {
    const Value image = input(f, {1, 3, 20, 17});
    return Values{matmul(input(f, {19, 700}), weight(f, {700, 20})),
                  f.make(Conv{{2, 2}, {1, 1}, {3, 3}, {3, 3}}, {image, weight(f, {16, 3, 7, 7})})};
  });
}

TEST_F(Contractions, NarrowWeightsWithAndWithoutTensorCores) {
  options_.wanted_blocks = 2;
  for (const bool tensor_cores : {false, true}) {
    options_.tensor_cores = tensor_cores;
    expect_agreement([&](Function& f) {
      return Values{narrow_product(f, tensor_cores ? bf16 : f16, 130, 100, 60),
                    narrow_product(f, tensor_cores ? f16 : bf16, 3, 150, 21)};
    });
  }
}

TEST_F(Contractions, SmallProductsOfQuantizedWeights) {
  options_.wanted_blocks = 2;
  const auto product = [](Function& f, int64_t rows, ElementType type) {
    const Values parts{constant(f, random_tensor(type, {72, 40})), weight(f, {3, 40}),
                       constant(f, random_tensor(u8, {3, 40}))};
    const BlockFormat format{16, bit_width(type), 32, f32, u8};
    return f.make(PackedMatMul{40, Expr::accumulator(), false, format},
                  {input(f, {rows, 72}), f.make(PackBlocks{format}, parts)});
  };
  expect_agreement([&](Function& f) { return Values{product(f, 2, u4), product(f, 30, u8)}; });
  options_.tensor_cores = true;
  options_.precision = f16;
  expect_agreement([&](Function& f) { return Values{product(f, 30, u4)}; }, {{}}, {0, 2e-2});
}

/// Both operands have the type, and use its range. Those of i8 give exact sums of i32.
Value factor(Value x, ElementType type) {
  return type == i8 ? x.function().make(Center{}, {cast(x * 127.9, i8)}) : cast(x, type);
}

class ContractionsOfEachType : public GpuTest, public testing::WithParamInterface<ElementType> {
 protected:
  ContractionsOfEachType() { options_.tensor_cores = true; }

  /// A unit in the last place of the result, and for sums near zero, of a term.
  static Tolerance tolerance() {
    return GetParam() == f16    ? Tolerance{1e-3, 1e-4}
           : GetParam() == bf16 ? Tolerance{8e-3, 1e-4}
                                : Tolerance{1e-4, 1e-4};
  }
  static Value product(Function& f, const Shape& left, int64_t columns) {
    return matmul(factor(input(f, left), GetParam()), factor(weight(f, {left.back().value(), columns}), GetParam()));
  }
};

TEST_P(ContractionsOfEachType, OpenRowsTakeEachKernel) {
  options_.wanted_blocks = 4;
  expect_agreement([](Function& f) { return Values{product(f, {Dim::symbol("m"), 1040}, 136)}; },
                   {{{"m", 0}}, {{"m", 2}}, {{"m", 5}}, {{"m", 131}}}, tolerance());
}

TEST_P(ContractionsOfEachType, SeededRandomShapes) {
  for (int seed = 0; seed < seed_count(); ++seed) {
    std::mt19937_64 random(seed * 16 + static_cast<int>(GetParam()));
    const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
    // Depths are often whole chunks, which are copied in another way.
    const auto depth_up_to = [&](int64_t most) { return up_to(2) == 1 ? up_to(most) : 16 * up_to(most / 16); };
    options_.wanted_blocks = static_cast<double>(up_to(3) == 1 ? 90 : up_to(6));
    const Shape left{up_to(3) == 1 ? up_to(4) : up_to(200), depth_up_to(600)};
    const int64_t columns = 2 + up_to(200);
    const int64_t groups = up_to(4) == 1 ? 2 : 1;
    const Ints filters{groups * (2 + up_to(40)), depth_up_to(64), up_to(3), up_to(3)};
    const Shape image{up_to(2), groups * filters[1], 4 + up_to(9), 4 + up_to(9)};
    const Conv conv{
        {up_to(2), up_to(2)}, {1, up_to(2)}, {up_to(2) - 1, up_to(2) - 1}, {up_to(2) - 1, up_to(2) - 1}, groups};
    SCOPED_TRACE(seed);
    expect_agreement(
        [&](Function& f) {
          const Value pixels = factor(input(f, image), GetParam());
          const Value filtered = f.make(conv, {pixels, factor(weight(f, filters), GetParam())});
          return Values{product(f, left, columns), filtered};
        },
        {{}}, tolerance());
  }
}

INSTANTIATE_TEST_SUITE_P(Types, ContractionsOfEachType, testing::Values(f32, f16, bf16, i8),
                         [](const auto& info) { return std::string(short_name(info.param)); });

TEST_F(Contractions, SmallIntegerProductOnTensorCores) {
  options_.tensor_cores = true;
  expect_agreement(
      [](Function& f) { return Values{matmul(factor(input(f, {37, 80}), i8), factor(weight(f, {80, 24}), i8))}; }, {{}},
      exactly);
}

TEST_F(Contractions, TheWidestTileAndAConvolutionOfAnyImage) {
  options_.tensor_cores = true;
  options_.wanted_blocks = 0.3;
  const Graph graph = [](Function& f) {
    const Value image = input(f, {Dim::symbol("n"), 24, Dim::symbol("h"), Dim::symbol("w")}, f16);
    return Values{matmul(input(f, {140, 104}, f16), cast(weight(f, {104, 264}), f16)),
                  f.make(Conv{{1, 2}, {1, 1}, {1, 1}, {1, 1}}, {image, cast(weight(f, {40, 24, 3, 3}), f16)})};
  };
  expect_agreement(graph, {{{"n", 2}, {"h", 7}, {"w", 11}}, {{"n", 1}, {"h", 1}, {"w", 3}}}, {1e-3, 1e-4});
}

TEST_F(Contractions, ANormAndAGatedLayerAreOneKernelForFewRows) {
  options_.tensor_cores = true;
  const Graph graph = [](Function& f) {
    const Value normal = f.make(Normalize{1, 1e-5}, {input(f, {Dim::symbol("m"), 328})}) * weight(f, {328});
    const Value up = constant(f, random_tensor(f32, {328, 44}, 1));
    return Values{map(ScalarOp::sigmoid, {matmul(normal, weight(f, {328, 44}))}) * matmul(normal, up)};
  };
  GpuProgram program(graph, options_);
  const std::unique_ptr<Module> reference = build_module(graph);
  for (const auto& [rows, launches] : {std::pair(1, 1), {4, 1}, {70, 2}}) {
    const std::vector<Tensor> inputs = random_inputs(*reference, {{"m", rows}});
    EXPECT_TRUE(all_close(program.run(inputs), interpreter::run(*reference, inputs), {1e-4, 1e-4}));
    EXPECT_EQ(program.last_launches().size(), launches);
  }
}

TEST(GpuKernels, FewTilesSplitALongSumAmongBlocks) {
  const auto blocks = [](int64_t depth) {
    const Graph graph = [=](Function& f) { return Values{matmul(input(f, {32, depth}), weight(f, {depth, 64}))}; };
    const GpuProgram program(graph, {.dialect = backends::gpu::Dialect::cuda, .tensor_cores = true});
    return backends::gpu::KernelSet({.dialect = backends::gpu::Dialect::cuda, .tensor_cores = true})
        .add(program.module().entry->results()[0].node())
        .blocks[0];
  };
  EXPECT_EQ(blocks(128), 2);
  EXPECT_EQ(blocks(4096), 16);
}

}  // namespace
}  // namespace onnxc::test
