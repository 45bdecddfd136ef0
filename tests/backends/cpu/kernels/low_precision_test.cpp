#include <regex>

#include "tests/backends/cpu/kernels/kernel_test.h"

namespace onnxc::test {
namespace {

using namespace ir;
using enum ElementType;

/// Integers over the whole range of their type, or of so many signed bits.
Value integers(Function& f, ElementType type, const Ints& shape, int64_t bits = 0) {
  std::mt19937_64 random(f.nodes().size());
  Tensor tensor = Tensor::zeros(type, shape);
  for (int64_t k = 0; k < tensor.size(); ++k)
    tensor.set(k, Scalar::from_int(type, static_cast<int64_t>(random()) >> (bits != 0 ? 64 - bits : 0)));
  return constant(f, tensor);
}

Value byte_input(Function& f, ElementType type, const Shape& shape) {
  return cast(cast(input(f, shape) * 1000.0, i32), type);
}

Value centered(Value x, Value zero_point, ElementType type) { return cast(x, type) - cast(zero_point, type); }

struct Form {
  ElementType values;
  int64_t block;
  ElementType scales;
  std::optional<ElementType> zero_points;
  int64_t bits = 0;
};

/// A [depth, columns] matrix whose elements are about 1 in size, stored transposed.
Value quantized_matrix(Function& f, const Form& form, int64_t depth, int64_t columns, bool round_left = false) {
  const Ints blocks{columns, (depth + form.block - 1) / form.block};
  Values operands{integers(f, form.values, {columns, depth}, form.bits),
                  cast(weight(f, blocks) / (1 << (form.bits != 0 ? form.bits : bit_width(form.values))), form.scales)};
  if (form.zero_points) {
    operands.push_back(is_float(*form.zero_points) ? cast(weight(f, blocks) * 4.0, *form.zero_points)
                                                   : integers(f, *form.zero_points, blocks));
  }
  return swap_axes(f.make(Dequantize{1, form.block, round_left, {}, form.bits}, operands), 0, 1);
}

std::vector<SymbolSizes> few_and_many_rows() { return {{{"m", 0}}, {{"m", 1}}, {{"m", 3}}, {{"m", 5}}, {{"m", 14}}}; }

class NarrowWeights : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(, NarrowWeights, all_targets());

TEST_P(NarrowWeights, InProductsAndConvolutions) {
  expect_agreement(
      [&](Function& f) {
        Values results;
        for (const ElementType type : {f16, bf16}) {
          const auto narrow = [&](const Ints& shape) { return cast(f.make(Narrow{type}, {weight(f, shape)}), f32); };
          const int64_t depth = type == f16 ? 603 : 37;
          results.push_back(matmul(input(f, {Dim::symbol("m"), depth}), narrow({depth, 45})));
          results.push_back(convolve(input(f, {1, 70, 5, 4}), narrow({19, 70, 3, 3}), 2, 1));
        }
        return results;
      },
      few_and_many_rows());
}

TEST_P(NarrowWeights, QuantizedInEveryForm) {
  expect_agreement([&](Function& f) {
    Values results;
    for (const Form& form : {Form{u4, 32, f32, u4},
                             {i4, 16, f16, {}},
                             {i8, 48, bf16, i8},
                             {u8, 256, f32, f16},
                             {u2, 64, f32, f32},
                             {i8, 32, bf16, {}, 5},
                             {i8, 48, f32, {}, 6},
                             {u4, 6, f32, {}},
                             {i4, 1000, f32, i4}}) {
      const int64_t depth = form.block == 256 ? 700 : draw(20, 150);
      results.push_back(matmul(input(f, {2, 1, depth}), quantized_matrix(f, form, depth, draw(3, 70))));
      results.push_back(matmul(input(f, {9, depth}), quantized_matrix(f, form, depth, 20)));
    }
    return results;
  });
}

TEST_P(NarrowWeights, QuantizedForAnyRows) {
  expect_agreement(
      [&](Function& f) {
        const Value x = input(f, {Dim::symbol("m"), 100});
        const Form form{u4, 32, bf16, bf16};
        const Value joined = concat({quantized_matrix(f, form, 100, 21), quantized_matrix(f, form, 100, 30)}, 1);
        return Values{matmul(x, joined) + weight(f, {51})};
      },
      few_and_many_rows());
}

// Integers with a largest size of 127 in each block lose nothing when they are rounded to 8 bits, and 2^-16 to 16.
TEST_P(NarrowWeights, QuantizedWithRoundedRows) {
  expect_agreement(
      [&](Function& f) {
        const Dim m = Dim::symbol("m");
        const Value rest = map(ScalarOp::round, {input(f, {m, 7, 15}) * 127.0});
        const Value x = reshape(concat({filled(f, Scalar::from_int(f32, -127), {m, 7, 1}), rest}, 2), {m, 112}) / 128.0;
        Values results;
        for (const Form& form : {Form{u4, 64, f32, u4},
                                 {u2, 16, f32, {}},
                                 {i8, 64, bf16, {}},
                                 {i8, 64, bf16, {}, 5},
                                 {i8, 32, bf16, {}, 6}}) {
          results.push_back(matmul(x, quantized_matrix(f, form, 112, 150, true)));
        }
        // The largest sums that a block can have.
        const Value highest =
            f.make(Dequantize{0, 64, true}, {filled(f, Scalar::highest(u4), {128, 8}), weight(f, {2, 8})});
        results.push_back(matmul(broadcast_to(input(f, {m, 1}), {m, 128}), highest));
        const Values six_bits{filled(f, Scalar::from_int(i8, 31), {128, 8}), weight(f, {2, 8}) / 4.0};
        results.push_back(
            matmul(broadcast_to(input(f, {m, 1}), {m, 128}), f.make(Dequantize{0, 64, true, {}, 6}, six_bits)));
        return results;
      },
      {{{"m", 1}}, {{"m", 7}}, {{"m", 53}}}, {1e-4, 3e-4});
}

TEST_P(NarrowWeights, TiedToAnEmbedding) {
  expect_agreement([&](Function& f) {
    const Value ids = cast(input(f, {2, 3}) * 69.0, i64);
    Values results;
    for (const Value table :
         {weight(f, {70, 40}), cast(f.make(Narrow{f16}, {weight(f, {70, 40})}), f32),
          quantized_matrix(f, {u4, 32, bf16, bf16}, 40, 70).operand(0),
          quantized_matrix(f, {i8, 32, bf16, {}, 5}, 40, 70).operand(0),
          quantized_matrix(f, {i8, 32, bf16, {}, 6}, 40, 70).operand(0),
          quantized_matrix(f, {i8, 10, f32, {}}, 40, 70).operand(0), quantized_matrix(f, {u4, 16, f32, u4}, 70, 40)}) {
      results.push_back(matmul(gather(table, ids, 0), swap_axes(table, 0, 1)));
    }
    return results;
  });
}

class IntegerProducts : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(, IntegerProducts, testing::Values("native", "x86-64", "wide", "signed-bytes"));

TEST_P(IntegerProducts, OfMatrices) {
  expect_agreement(
      [&](Function& f) {
        const Dim m = Dim::symbol("m");
        const Value by_row = centered(byte_input(f, u8, {m, 1103}), byte_input(f, u8, {m, 1}), i32);
        const Value batched = centered(byte_input(f, i8, {2, 3, m}), integers(f, i8, {}), i32);
        return Values{matmul(by_row, centered(integers(f, u8, {1103, 125}), integers(f, u8, {125}), i32)),
                      matmul(batched, centered(byte_input(f, u8, {2, m, 19}), byte_input(f, u8, {}), i32))};
      },
      few_and_many_rows());
}

TEST_P(IntegerProducts, NeverSaturate) {
  expect_agreement([&](Function& f) {
    const Value left = map(ScalarOp::max, {byte_input(f, u8, {7, 64}), scalar(f, Scalar::from_int(u8, 254))});
    const Value right = constant(f, Tensor::from_ints(i8, {1, 3}, Ints{-128, 127, -127}));
    return Values{matmul(cast(left, i32), cast(broadcast_to(right, {64, 3}), i32))};
  });
}

TEST_P(IntegerProducts, OfConvolutions) {
  expect_agreement([&](Function& f) {
    Values results;
    for (const auto& [channels, outputs, groups, size] :
         {std::array<int64_t, 4>{3, 20, 1, 5}, {130, 120, 1, 3}, {10, 14, 2, 3}, {12, 12, 12, 3}, {21, 9, 1, 1}}) {
      const ElementType type = results.size() % 2 == 0 ? i8 : u8;
      const Value x = centered(byte_input(f, type, {2, channels, 4, 5}), integers(f, type, {}), i32);
      const Value w =
          centered(integers(f, u8, {outputs, channels / groups, size, size}), integers(f, u8, {outputs, 1, 1, 1}), i32);
      results.push_back(convolve(x, w, draw(1, 2), size / 2, groups));
    }
    return results;
  });
}

TEST_P(IntegerProducts, OfConvolutionsOfAnyLength) {
  expect_agreement(
      [&](Function& f) {
        const Value x =
            centered(byte_input(f, u8, {Dim::symbol("n"), 6, Dim::symbol("w")}), byte_input(f, u8, {}), i32);
        return Values{convolve(x, centered(byte_input(f, i8, {8, 3, 3}), byte_input(f, i8, {8, 1, 1}), i32), 2, 1, 2)};
      },
      draw_sizes(6, {{"n", {0, 2}}, {"w", {1, 20}}}));
}

TEST_P(IntegerProducts, OfDequantizedOperandsAcrossCalls) {
  expect_agreement(
      [&](Function& f) {
        // Scales that are powers of two keep the floats exact, so that no value is rounded the other way.
        Function& block = f.module().add_function("block");
        const Value x = input(block, {1, 8, 5, 5});
        const Value zero_point = input(block, {}, u8);
        Value y = x;
        for (int k = 0; k < 2; ++k) {
          const Value w = cast(input(block, {8, 8, 3, 3}, i8), f32) / 256.0;
          y = centered(cast(cast(convolve(y, w, 1, 1) + x, i32), u8), zero_point, f32) * 0.5;
        }
        block.set_results({y});
        Value z = cast(byte_input(f, u8, {1, 8, 5, 5}), f32) * 0.25;
        for (int k = 0; k < 2; ++k) {
          z = f.make(Call{&block},
                     {z, integers(f, u8, {}), integers(f, i8, {8, 8, 3, 3}), integers(f, i8, {8, 8, 3, 3})});
        }
        return Values{z};
      },
      {{}}, exactly);
}

class IntegerWinograd : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(, IntegerWinograd, testing::Values("x86-64"));

TEST_P(IntegerWinograd, IsExactOnImagesOfAnySize) {
  expect_agreement(
      [&](Function& f) {
        const Shape shape{Dim::symbol("n"), 67, Dim::symbol("h", {1, 999}), Dim::symbol("w", {1, 999})};
        Values results;
        for (const ElementType type : {u8, i8}) {
          const Value x = centered(byte_input(f, type, shape), byte_input(f, type, {}), i32);
          const Value w = centered(integers(f, type, {70, 67, 3, 3}), integers(f, type, {70, 1, 1, 1}), i32);
          results.push_back(f.make(Conv{{1, 1}, {1, type == u8 ? 1 : 2}, {2, 2}, {0, 2}, 1}, {x, w}));
        }
        return results;
      },
      draw_sizes(4, {{"n", {1, 2}}, {"h", {1, 5}}, {"w", {1, 6}}}), exactly);
  EXPECT_EQ(lowered("packed_conv"), 0);
}

// With 917 channels, four times the largest sum just fits in an i32.
TEST_P(IntegerWinograd, StopsWhereASumCouldOverflow) {
  for (const int64_t channels : {917, 918}) {
    expect_agreement(
        [&](Function& f) {
          const Value highest = scalar(f, Scalar::highest(u8));
          const Value bytes = byte_input(f, u8, {1, channels, Dim::symbol("h", {3, 999}), 4});
          const Value x = cast(map(ScalarOp::max, {bytes, scalar(f, Scalar::from_int(u8, 254))}), i32);
          const Value w = centered(constant(f, Tensor::zeros(u8, {64, channels, 3, 3})), highest, i32);
          return Values{convolve(x, w, 1, 0)};
        },
        {{{"h", 4}}}, exactly);
    EXPECT_EQ(lowered("packed_conv"), channels == 917 ? 0 : 1);
  }
}

TEST(IntegerKernels, UseTheDotProductsOfEachCpu) {
  for (const auto& [triple, cpu, instruction] : {std::tuple{"x86_64-linux-gnu", "x86-64-v3", "vpmaddwd\\s+%ymm"},
                                                 {"x86_64-linux-gnu", "alderlake", "vpdpbusd\\s+%ymm"},
                                                 {"x86_64-linux-gnu", "icelake-server", "vpdpbusd\\s+%zmm"},
                                                 {"aarch64-linux-gnu", "neoverse-n1", "sdot\\s"}}) {
    const auto module = build_module([](Function& f) {
      return Values{matmul(cast(input(f, {48, 256}, u8), i32), cast(integers(f, i8, {256, 96}), i32))};
    });
    const auto backend = backends::cpu::make_cpu_backend(triple, cpu);
    for (const passes::Pass& pass : backend->pipeline()) pass.run(*module);
    backend->add_kernel(module->entry->results().front().node());
    const std::string assembly = backend->emit(backends::CodeForm::assembly, "", 1).front();
    EXPECT_TRUE(std::regex_search(assembly, std::regex(instruction))) << cpu;
    EXPECT_EQ(assembly.find("pmaddubsw"), std::string::npos) << cpu;
  }
}

}  // namespace
}  // namespace onnxc::test
