#include <cmath>
#include <limits>
#include <random>

#include "tests/backends/gpu/kernels/gpu_test.h"

namespace onnxc::test {
namespace {

using namespace ir;
using enum ElementType;

using Attentions = GpuTest;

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

class AttentionsOfEachType : public GpuTest, public testing::WithParamInterface<ElementType> {
 protected:
  AttentionsOfEachType() { options_.tensor_cores = true; }

  /// Values lie within 1, and queries, weights and results are each rounded once.
  static Tolerance tolerance() { return {0, GetParam() == f16 ? 1.5e-3 : GetParam() == bf16 ? 1.2e-2 : 1e-5}; }
};

TEST_P(AttentionsOfEachType, OpenLengthsTakeEachKernel) {
  expect_agreement(
      [](Function& f) {
        const auto [s, t] = std::array{Dim::symbol("s"), Dim::symbol("t")};
        const auto of_shape = [&](const Shape& shape) { return input(f, shape, GetParam()); };
        const Values operands{of_shape({2, s, 64}), of_shape({2, t, 64}), of_shape({2, t, 64}), of_shape({s, t}),
                              input(f, {s, t}, boolean)};
        return Values{f.make(Attention{0.25}, operands)};
      },
      {{{"s", 1}, {"t", 1}},
       {{"s", 2}, {"t", 333}},
       {{"s", 1}, {"t", 2100}},
       {{"s", 70}, {"t", 197}},
       {{"s", 5}, {"t", 3}},
       {{"s", 9}, {"t", 0}}},
      tolerance());
}

TEST_P(AttentionsOfEachType, SeededRandomShapes) {
  for (int seed = 0; seed < seed_count(); ++seed) {
    std::mt19937_64 random(seed * 16 + static_cast<int>(GetParam()));
    const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
    const auto length = [&] { return up_to(3) == 1 ? up_to(80) : 8 * up_to(up_to(4) == 1 ? 32 : 12); };
    const int64_t queries = up_to(4) == 1 ? up_to(4) : up_to(100);
    const int64_t keys = up_to(300);
    const int64_t depth = length();
    const int64_t width = up_to(2) == 1 ? depth : length();
    const std::vector<Shape> biases{{}, {1, keys}, {queries, keys}, {2, queries, keys}};
    const Shape& bias = biases[up_to(4) - 1];
    SCOPED_TRACE(seed);
    expect_agreement(
        [&](Function& f) {
          const auto heads = [&](int64_t rows, int64_t columns) {
            return swap_axes(input(f, {rows, 2, columns}, GetParam()), 0, 1);
          };
          Values operands{heads(queries, depth), heads(keys, depth), heads(keys, width)};
          if (!bias.empty()) operands.push_back(input(f, bias, GetParam()));
          return Values{swap_axes(f.make(Attention{0.25}, operands), 0, 1)};
        },
        {{}}, tolerance());
  }
}

INSTANTIATE_TEST_SUITE_P(Types, AttentionsOfEachType, testing::Values(f32, f16, bf16),
                         [](const auto& info) { return std::string(short_name(info.param)); });

TEST_F(Attentions, TheLongestHeadsAreRoundedOnTheirWay) {
  options_.tensor_cores = true;
  options_.precision = f16;
  expect_agreement(
      [](Function& f) {
        return Values{f.make(Attention{0.1}, {input(f, {9, 256}), input(f, {70, 256}), input(f, {70, 256})})};
      },
      {{}}, {0, 1.5e-3});
}

/// Query q sees the keys from `q + first` to `q + last`.
Tensor window(int64_t queries, int64_t keys, int64_t first, int64_t last, double hidden) {
  Tensor bias = Tensor::zeros(f32, {queries, keys});
  for (int64_t k = 0; k < bias.size(); ++k) {
    const int64_t distance = k % keys - k / keys;
    if (distance < first || distance > last) bias.set(k, Scalar::from_double(f32, hidden));
  }
  return bias;
}

class HiddenTiles : public GpuTest {
 protected:
  HiddenTiles() {
    options_.tensor_cores = true;
    options_.precision = f16;
  }

  static Values graph(Function& f) {
    const Values operands{input(f, {70, 16}), input(f, {300, 16}), input(f, {300, 16}), input(f, {70, 300})};
    return {f.make(Attention{0.25}, operands)};
  }

  std::vector<Tensor> inputs_ = random_inputs(*build_module(graph));
};

// The last window leaves the first queries nothing. Under a finite mask they then weigh all keys alike.
TEST_F(HiddenTiles, StillCountForAQueryThatSeesNothingElse) {
  std::vector<std::vector<Tensor>> runs;
  for (const double hidden : {-std::numeric_limits<double>::infinity(), double{std::numeric_limits<float>::lowest()}}) {
    for (const auto& [first, last] : {std::pair(-70, 0), {130, 150}, {-70, -3}}) {
      inputs_[3] = window(70, 300, first, last, hidden);
      runs.push_back(inputs_);
    }
  }
  expect_agreement_on(graph, runs, {0, 1.5e-3});
}

// The hidden scores are then exactly the lowest float, to which adding a gap does nothing.
TEST_F(HiddenTiles, StillCountUnderABooleanMask) {
  inputs_[3] = window(70, 300, -70, -3, std::numeric_limits<float>::lowest());
  const Graph masked = [](Function& f) {
    Values operands{input(f, {70, 16}), input(f, {300, 16}), input(f, {300, 16}), input(f, {70, 300})};
    operands.push_back(map(ScalarOp::equal, {operands[3], scalar_like(operands[3], 0)}));
    return Values{f.make(Attention{0.25}, operands)};
  };
  expect_agreement_on(masked, {inputs_}, {0, 1.5e-3});
}

TEST_F(HiddenTiles, AreNotRead) {
  GpuProgram program(graph, options_);
  inputs_[3] = window(70, 300, 130, 150, -1e9);
  const std::vector<Tensor> expected = program.run(inputs_);
  for (const int64_t key : {0, 299}) inputs_[2].set(16 * key, Scalar::from_double(f32, std::nan("")));
  EXPECT_TRUE(all_close(program.run(inputs_), expected, exactly));
}

TEST_F(Attentions, DecodingHasOneGridForEveryLength) {
  const Graph graph = [](Function& f) {
    const auto cache = [&] { return input(f, {9, Dim::symbol("t"), 8}); };
    return Values{f.make(Attention{0.3}, {input(f, {9, 1, 8}), cache(), cache()})};
  };
  GpuProgram program(graph, options_);
  for (const int64_t length : {1, 700}) {
    program.run(random_inputs(*build_module(graph), {{"t", length}}));
    ASSERT_EQ(program.last_launches().size(), 1);
    EXPECT_EQ(program.last_launches()[0].second, 270);
  }
}

}  // namespace
}  // namespace onnxc::test
