#include <cmath>
#include <limits>
#include <regex>

#include "tests/backends/cpu/kernels/kernel_test.h"

namespace onnxc::test {
namespace {

using namespace ir;

class Contractions : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(, Contractions, all_targets());

TEST_P(Contractions, MatMulOfFixedShapesWithEpilogues) {
  expect_agreement([&](Function& f) {
    Values results;
    for (int k = 0; k < 8; ++k) {
      const int64_t rows = draw(1, 70);
      const int64_t depth = draw(1, 90);
      const int64_t columns = draw(1, 110);
      const Value product = matmul(input(f, {rows, depth}), weight(f, {depth, columns}));
      const Value biased = product + weight(f, {columns});
      results.push_back(k % 2 == 0 ? map(ScalarOp::gelu, {biased}) : relu(biased + input(f, {rows, columns})));
    }
    return results;
  });
}

TEST_P(Contractions, MatMulOverSeveralBlocks) {
  expect_agreement([&](Function& f) {
    return Values{matmul(input(f, {61, 1201}), weight(f, {1201, 131})),
                  matmul(input(f, {1, 700}), weight(f, {700, 300})),
                  relu(matmul(input(f, {701, 22}), weight(f, {22, 110})) + input(f, {701, 110}))};
  });
}

TEST_P(Contractions, MatMulOfAnyShape) {
  std::vector<SymbolSizes> sizes = draw_sizes(40, {{"b", {1, 3}}, {"m", {0, 40}}, {"k", {0, 30}}, {"n", {0, 70}}});
  sizes.push_back({{"b", 1}, {"m", 310}, {"k", 600}, {"n", 21}});
  expect_agreement(
      [&](Function& f) {
        const auto [b, m, k, n] = std::array{Dim::symbol("b"), Dim::symbol("m"), Dim::symbol("k"), Dim::symbol("n")};
        const Value left = input(f, {b, m, k});
        return Values{matmul(left, input(f, {b, k, n})) * input(f, {m, 1}), matmul(left, input(f, {k, n})),
                      matmul(input(f, {2, 1, m, k}), swap_axes(input(f, {1, b, n, k}), 2, 3))};
      },
      sizes);
}

TEST_P(Contractions, MatMulOfOtherTypes) {
  expect_agreement(
      [&](Function& f) {
        Values results;
        for (const ElementType type : {ElementType::i32, ElementType::f64, ElementType::f16}) {
          results.push_back(matmul(input(f, {2, 5, 19}, type), input(f, {19, 37}, type)));
        }
        return results;
      },
      {{}}, {2e-3, 1e-4});
}

TEST_P(Contractions, ConvolutionsOfRandomWindows) {
  for (int round = 0; round < 3; ++round) {
    expect_agreement([&](Function& f) {
      Values results;
      for (int k = 0; k < 5; ++k) {
        Conv op{.groups = k % 2 == 0 ? 1 : draw(2, 3)};
        Shape shape{draw(1, 2), op.groups * draw(1, 20)};
        Ints kernel{op.groups * draw(1, 35), shape[1].value() / op.groups};
        for (int64_t axis = 0; axis <= (round + k) % 3; ++axis) {
          kernel.push_back(draw(1, 3));
          shape.emplace_back(draw(5, 8));
          op.strides.push_back(draw(1, 2));
          op.dilations.push_back(draw(1, 2));
          op.pads_before.emplace_back(draw(0, 2));
          op.pads_after.emplace_back(draw(0, 1));
        }
        const Value x = input(f, shape);
        results.push_back(relu(f.make(op, {x, weight(f, kernel)})));
      }
      return results;
    });
  }
}

TEST_P(Contractions, ConvolutionsOverSeveralBlocks) {
  expect_agreement(
      [&](Function& f) {
        return Values{convolve(input(f, {1, 200, 7, 7}), weight(f, {70, 200, 3, 3}), 2, 1),
                      convolve(input(f, {1, 530, 9}), weight(f, {20, 530, 3}), 1, 1),
                      convolve(input(f, {2, 64, 15, 13}), weight(f, {50, 64, 3, 3}), 1, 1)};
      },
      {{}}, {1e-4, 3e-4});
}

TEST_P(Contractions, GroupsOverSeveralBlocksOfRows) {
  expect_agreement(
      [&](Function& f) {
        const Value x = input(f, {1, 144, Dim::symbol("h"), 23});
        return Values{convolve(x, weight(f, {144, 8, 3, 3}), 2, 1, 18), convolve(x, weight(f, {57, 48, 3, 1}), 1, 1, 3),
                      convolve(input(f, {2, 1060, 9}), weight(f, {18, 530, 3}), 1, 1, 2)};
      },
      {{{"h", 2}}, {{"h", 27}}}, {1e-4, 3e-4});
}

TEST_P(Contractions, ANetworkOnImagesOfAnySize) {
  expect_agreement(
      [&](Function& f) {
        const Value image = input(f, {Dim::symbol("n"), 3, Dim::symbol("h"), Dim::symbol("w")});
        const Value stem = relu(convolve(image, weight(f, {20, 3, 5, 5}), 2, 2) + weight(f, {20, 1, 1}));
        const Value depthwise = relu(convolve(stem, weight(f, {20, 1, 3, 3}), 1, 1, 20));
        const Value residual = convolve(depthwise, weight(f, {20, 20, 1, 1}), 1, 0) * 0.1 + stem;
        const Value joined = concat({convolve(residual, weight(f, {9, 20, 3, 3}), 1, 1) * 0.1, stem}, 1);
        return Values{joined, mean(joined, {2, 3})};
      },
      draw_sizes(8, {{"n", {1, 2}}, {"h", {1, 20}}, {"w", {1, 20}}}));
}

TEST_P(Contractions, AttentionOfFixedShapes) {
  expect_agreement([&](Function& f) {
    Values results;
    for (int k = 0; k < 4; ++k) {
      const auto [heads, queries, keys, depth] = std::array{draw(1, 3), draw(1, 60), draw(1, 70), draw(1, 40)};
      Values operands{swap_axes(input(f, {2, queries, heads, depth}), 1, 2), input(f, {2, heads, keys, depth}),
                      input(f, {2, heads, keys, draw(1, 40)})};
      if (k % 2 == 0) operands.push_back(input(f, {2, 1, k == 0 ? 1 : queries, keys}));
      results.push_back(swap_axes(f.make(Attention{0.7, k == 2}, operands), 1, 2));
    }
    return results;
  });
}

TEST_P(Contractions, AttentionOfAnyShape) {
  std::vector<SymbolSizes> sizes = draw_sizes(25, {{"s", {0, 60}}, {"t", {1, 50}}, {"d", {1, 35}}});
  sizes.push_back({{"s", 3}, {"t", 0}, {"d", 4}});
  expect_agreement(
      [&](Function& f) {
        const auto [s, t, d] = std::array{Dim::symbol("s"), Dim::symbol("t"), Dim::symbol("d")};
        return Values{
            f.make(Attention{1.5}, {input(f, {2, s, d}), input(f, {2, t, d}), input(f, {2, t, d}), input(f, {s, t})})};
      },
      sizes);
}

TEST_P(Contractions, AttentionWithWhollyMaskedRows) {
  expect_agreement([&](Function& f) {
    Tensor mask = Tensor::zeros(ElementType::f32, {4, 11});
    const Scalar hidden = Scalar::from_double(ElementType::f32, -std::numeric_limits<double>::infinity());
    for (int64_t k = 5; k < 25; ++k) mask.set(k, hidden);
    mask.set(40, Scalar::from_double(ElementType::f32, std::nan("")));
    const Values operands{input(f, {4, 8}), input(f, {11, 8}), input(f, {11, 8}), constant(f, mask)};
    return Values{f.make(Attention{1, true}, operands), f.make(Attention{1, false}, operands)};
  });
}

/// The longest run of instructions without a label, which in a microkernel is the unrolled loop.
std::string longest_block(const std::string& assembly) {
  std::string longest;
  for (size_t start = assembly.find("tile_"), end = 0; start < assembly.find(".Lfunc_end"); start = end + 1) {
    end = assembly.find(":\n", start);
    if (end - start > longest.size()) longest = assembly.substr(start, end - start);
  }
  return longest;
}

TEST(Microkernel, KeepsItsTileInRegisters) {
  for (const auto& [cpu, registers, sums] : {std::tuple{"x86-64-v3", "ymm", 12}, {"x86-64-v4", "zmm", 24}}) {
    const auto module =
        build_module([](Function& f) { return Values{matmul(input(f, {48, 256}), weight(f, {256, 96}))}; });
    const auto backend = backends::cpu::make_cpu_backend("", cpu);
    for (const passes::Pass& pass : backend->pipeline()) pass.run(*module);
    backend->add_kernel(module->entry->results().front().node());
    const std::string loop = longest_block(backend->emit(backends::CodeForm::assembly, "", 1).front());
    const std::regex multiply(std::string("vfmadd\\d+ps\\s+%") + registers);
    EXPECT_EQ(std::distance(std::sregex_iterator(loop.begin(), loop.end(), multiply), {}), 4 * sums) << loop;
    EXPECT_FALSE(std::regex_search(loop, std::regex("mm\\d+, -?\\d*\\(%r[sb]p\\)"))) << loop;
  }
}

}  // namespace
}  // namespace onnxc::test
