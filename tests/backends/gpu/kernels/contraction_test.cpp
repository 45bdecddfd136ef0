#include <cmath>
#include <limits>
#include <random>

#include "tests/backends/gpu/kernels/gpu_test.h"

namespace onnxc::test {
namespace {

using namespace ir;
using enum ElementType;

using Contractions = GpuTest;
using Attentions = GpuTest;

/// Each size is drawn from 0 to its limit.
std::vector<SymbolSizes> seeded_sizes(int count, const SymbolSizes& limits) {
  std::mt19937_64 random(1);
  std::vector<SymbolSizes> sizes(count);
  for (SymbolSizes& run : sizes) {
    for (const auto& [name, limit] : limits) run[name] = static_cast<int64_t>(random() % (limit + 1));
  }
  return sizes;
}

/// The inputs are rounded beforehand, so that the reference sees what tensor cores see.
Value narrow_product(Function& f, ElementType type, const Dim& rows, int64_t depth, int64_t columns) {
  const Value left = cast(input(f, {rows, depth}, type), f32);
  const Value packed = f.make(Pack{16}, {cast(weight(f, {depth, columns}), type)});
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

TEST_F(Attentions, SmallTilesOfQueries) {
  expect_agreement([](Function& f) {
    const Values operands{swap_axes(input(f, {1, 35, 1, 6}), 1, 2), input(f, {1, 1, 70, 6}), input(f, {1, 1, 70, 5}),
                          input(f, {1, 70})};
    return Values{swap_axes(f.make(Attention{0.7}, operands), 1, 2)};
  });
}

TEST_F(Attentions, SmallTilesOnTensorCores) {
  options_.tensor_cores = true;
  options_.precision = f16;
  expect_agreement(
      [](Function& f) {
        return Values{f.make(Attention{1}, {input(f, {20, 24}), input(f, {68, 24}), input(f, {68, 40})})};
      },
      {{}}, {0, 1e-3});
}

TEST_F(Attentions, SmallQueryOverAStridedCache) {
  expect_agreement(
      [](Function& f) {
        const auto cache = [&] { return swap_axes(input(f, {Dim::symbol("t"), 2, 72}), 0, 1); };
        return Values{f.make(Attention{0.3}, {input(f, {2, 1, 72}), cache(), cache()})};
      },
      {{{"t", 75}}, {{"t", 0}}});
}

TEST_F(Attentions, AnyShape) {
  expect_agreement(
      [](Function& f) {
        const auto [s, t, d] = std::array{Dim::symbol("s"), Dim::symbol("t"), Dim::symbol("d")};
        const Value bias = input(f, {s, t});
        return Values{f.make(Attention{1.5}, {input(f, {s, d}), input(f, {t, d}), input(f, {t, d}), bias}),
                      f.make(Attention{0.5}, {input(f, {2, s, 64}), input(f, {2, t, 64}), input(f, {2, t, 64}), bias})};
      },
      seeded_sizes(5, {{"s", 40}, {"t", 140}, {"d", 70}}));
}

TEST_F(Attentions, WhollyMaskedRowsAndNaN) {
  expect_agreement([](Function& f) {
    Values results;
    for (const int64_t queries : {4, 5}) {
      Tensor mask = Tensor::zeros(f32, {queries, 70});
      const Scalar hidden = Scalar::from_double(f32, -std::numeric_limits<double>::infinity());
      for (int64_t k = 5; k < 206; ++k) mask.set(k, hidden);
      mask.set(211, Scalar::from_double(f32, std::nan("")));
      const Values operands{input(f, {queries, 8}), input(f, {70, 8}), input(f, {70, 8}), constant(f, mask)};
      results.push_back(f.make(Attention{1, queries == 4}, operands));
    }
    return results;
  });
}

}  // namespace
}  // namespace onnxc::test
