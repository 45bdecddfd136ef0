#include "backends/cpu/passes/integer_products.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "passes/pipeline/matcher.h"
#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;
using enum ElementType;

/// `pass` for a CPU whose integer products take `left` on the left.
AnyPass on_cpu(bool (*pass)(ir::Function&, const TargetFacts&), std::optional<ElementType> left) {
  TargetFacts facts;
  facts.integer_left = left;
  return [pass, facts](ir::Function& function) { return pass(function, facts); };
}

/// An operand that is stored as `type` and has `shape`. The scale is a constant, and is left out if it is empty.
struct Operand {
  std::string type;
  std::string shape;
  std::string zero_point_shape = "[1]";
  std::string scale;
  std::string scale_shape = "[1]";
};

/// `shape` with ones before it, up to the rank of `like`.
std::string in_rank_of(const std::string& like, std::string shape) {
  while (std::ranges::count(shape, ',') < std::ranges::count(like, ',')) shape.insert(1, "1, ");
  return shape;
}

/// `product` of the operands %x and %w. Scales are powers of two in these tests, so that floats are exact too.
std::string product_of(const Operand& x, const Operand& w, const std::string& product, bool fixed_weights = true) {
  const auto parameters = [](const std::string& kind, const std::string& name, const Operand& operand) {
    return fmt::format("{0} %{1}_stored: {2}{3}, {0} %{1}_zero: {2}{4}", kind, name, operand.type, operand.shape,
                       in_rank_of(operand.shape, operand.zero_point_shape));
  };
  const auto widened = [](const std::string& name, const Operand& operand) {
    if (operand.scale.empty()) return fmt::format("%{0} = center(%{0}_stored, %{0}_zero); ", name);
    return fmt::format("%{0} = dequantize(%{0}_stored, f32{1}{2}, %{0}_zero); ", name,
                       in_rank_of(operand.shape, operand.scale_shape), operand.scale);
  };
  return function_text(parameters("", "x", x) + ", " + parameters(fixed_weights ? "weight" : "", "w", w),
                       widened("x", x) + widened("w", w) + "%r = " + product);
}

const std::string matmul = "matmul(%x, %w)";

std::string conv(int stride = 1, int groups = 1) {
  return fmt::format("conv(%x, %w) strides=[{}, 1] dilations=[1, 1] pads_before=[1, 2] pads_after=[1, 0] groups={}",
                     stride, groups);
}

TEST(IntegerProducts, PacksFourRowsOfWeightsIntoAWord) {
  const std::string parameters = "%a: u8[3, 8], weight %b: i8[8, 8]";
  expect_rewrites(on_cpu(use_integer_products, u8),
                  function_text(parameters, "%x = center(%a); %w = center(%b); %r = " + matmul),
                  function_text(parameters,
                                "%fours = reshape(%b) shape=[2, 4, 8]; %words = transpose(%fours) order=[0, 2, 1]; "
                                "%rows = reshape(%words) shape=[2, 32]; %p = pack(%rows) panel=32; "
                                "%r = packed_matmul(%a, %p) columns=8 epilogue={accumulator.i32}"),
                  exactly);
}

class IntegerProductsOn : public testing::TestWithParam<ElementType> {
 protected:
  /// Expects exactly the same results, from one node of the kind `lowered`.
  static void expect_exact(const std::string& text, std::string_view lowered) {
    const auto module = expect_same_outputs(on_cpu(use_integer_products, GetParam()), text, exactly);
    EXPECT_EQ(count_nodes(*module, "matmul") + count_nodes(*module, "conv"), 0) << text;
    EXPECT_EQ(count_nodes(*module, lowered), 1) << text;
  }
};
INSTANTIATE_TEST_SUITE_P(, IntegerProductsOn, testing::Values(i16, u8, i8),
                         [](const auto& info) { return std::string(short_name(info.param)); });

TEST_P(IntegerProductsOn, MatricesOfEitherSignWithZeroPoints) {
  for (const std::string left : {"u8", "i8"}) {
    for (const std::string right : {"u8", "i8"}) {
      expect_exact(product_of({left, "[2, 3, 11]"}, {right, "[11, 5]"}, matmul), "packed_matmul");
      expect_exact(product_of({left, "[3, 10]", "[3, 1]"}, {right, "[10, 5]", "[5]"}, matmul), "packed_matmul");
      expect_exact(product_of({left, "[2, 3, 7]"}, {right, "[2, 7, 5]"}, matmul, false), "packed_matmul");
    }
  }
}

TEST_P(IntegerProductsOn, ScalesOfRowsAndColumns) {
  expect_exact(
      product_of({"u8", "[2, 9]", "[1]", "{0.5, 4}", "[2, 1]"}, {"i8", "[9, 3]", "[3]", "{2, 0.25, 1}", "[3]"}, matmul),
      "packed_matmul");
}

// Padding stands for zero, which is the zero point and not the byte 0.
TEST_P(IntegerProductsOn, PaddedConvolutions) {
  const Operand image{"u8", "[2, 6, 5, 4]", "[1]", "{0.5}"};
  const auto weights = [](const std::string& shape) {
    return Operand{"i8", shape, "[6, 1, 1, 1]", "{1, 2, 4, 0.5, 0.25, 8}", "[6, 1, 1, 1]"};
  };
  expect_exact(product_of(image, weights("[6, 6, 3, 2]"), conv(2)), "packed_conv");
  expect_exact(product_of(image, weights("[6, 3, 3, 3]"), conv(1, 2)), "packed_conv");
  expect_exact(product_of(image, weights("[6, 1, 3, 3]"), conv(1, 6)), "compute");
}

TEST_P(IntegerProductsOn, LeavesParametersThatVaryWithinASum) {
  const AnyPass pass = on_cpu(use_integer_products, GetParam());
  const Operand x{"u8", "[2, 3]", "[1]", "{2}"};
  const Operand w{"i8", "[3, 3]", "[1]", "{2}"};
  expect_unchanged(pass, product_of({"u8", "[2, 3]", "[1]", "{1, 2, 4}", "[3]"}, w, matmul));
  expect_unchanged(pass, product_of({"u8", "[2, 3]", "[3]", "{2}"}, w, matmul));
  expect_unchanged(pass, product_of(x, {"i8", "[3, 3]", "[1]", "{1, 2, 4}", "[3, 1]"}, matmul));
  expect_unchanged(pass, product_of({"u8", "[1, 4, 5, 5]", "[4, 1, 1]"}, {"i8", "[4, 4, 3, 3]"}, conv()));
  expect_unchanged(pass, product_of({"u8", "[1, 4, 5, 5]"}, {"i8", "[4, 4, 3, 3]", "[4, 1, 1]"}, conv()));
}

TEST(IntegerProducts, LeavesWhatIsNotTwoTensorsOfBytes) {
  const AnyPass pass = on_cpu(use_integer_products, u8);
  expect_unchanged(pass, product_of({"u4", "[2, 8]", "[1]", "{2}"}, {"i8", "[8, 8]", "[1]", "{2}"}, matmul));
  for (const std::string left : {"%x = neg(%f)", "%x = dequantize(%a, f32[1, 1]{1}, f32[1, 1]{0.5})",
                                 "%x = dequantize(%a, f32[2, 2]{1, 2, 3, 4}) axis=1 block=4"}) {
    expect_unchanged(pass, function_text("%f: f32[2, 8], %a: u8[2, 8], weight %b: i8[8, 8]",
                                         left + "; %w = dequantize(%b, f32[1, 1]{1}); %r = " + matmul));
  }
  expect_unchanged(on_cpu(use_integer_products, std::nullopt), product_of({"u8", "[2, 8]"}, {"i8", "[8, 8]"}, matmul));
}

// 33,026 products of 255 and 255 pass 2^31.
TEST(IntegerProducts, LeavesFloatSumsThatCouldOverflow) {
  expect_unchanged(on_cpu(use_integer_products, u8),
                   product_of({"u8", "[2, 33026]", "[1]", "{2}"}, {"i8", "[33026, 8]", "[1]", "{2}"}, matmul));
}

/// `rest` after the product %p of two dequantized matrices. %c holds more bytes of its shape.
std::string after_product(const std::string& rest) {
  return function_text("%a: u8[40, 4], weight %b: i8[4, 3], %c: u8[40, 3], %f: f32[40, 3]",
                       "%x = dequantize(%a, f32[1, 1]{0.125}); %w = dequantize(%b, f32[1, 1]{0.0625}); "
                       "%p = matmul(%x, %w); " +
                           rest);
}

/// How many Quantize nodes still divide by something other than 1, once the results are found to be the same.
int divisions_left(const std::string& rest) {
  const auto module = expect_same_outputs(on_cpu(use_integer_products, u8), after_product(rest), exactly);
  int count = 0;
  for (const auto& node : module->entry->nodes())
    count += node->as<ir::Quantize>() != nullptr && uniform_number(node->operand(1)) != 1 ? 1 : 0;
  return count;
}

TEST(Requantizing, FoldsTheStepThroughABiasAReluAndAResidualSum) {
  EXPECT_EQ(divisions_left("%s = add(%p, f32[3]{1, -20, 0.5}); %t = max(%s, f32{0}); "
                           "%r = quantize(%t, f32[1, 1]{2}, u8[1, 1]{3}) element=u8"),
            0);
  for (const std::string zero_point : {"101", "7"}) {
    EXPECT_EQ(divisions_left("%q = quantize(%p, f32[1, 1]{2}, u8[1, 1]{101}) element=u8; "
                             "%d = dequantize(%q, f32[1, 1]{2}, u8[1, 1]{" +
                             zero_point +
                             "}); "
                             "%e = dequantize(%c, f32[1, 1]{0.5}, u8[1, 1]{9}); %s = add(%d, %e); "
                             "%r = quantize(%s, f32[1, 1]{4}, i8[1, 1]{-5}) element=i8"),
              zero_point == "101" ? 0 : 1);
  }
}

TEST(Requantizing, LeavesOtherDivisions) {
  const auto quantized_by = [](const std::string& step) { return "; %r = quantize(%t, " + step + ") element=i8"; };
  EXPECT_EQ(divisions_left("%t = mul(%f, f32{64})" + quantized_by("f32[1, 1]{2}")), 1);
  EXPECT_EQ(divisions_left("%t = mul(%p, %f)" + quantized_by("f32[1, 1]{2}")), 1);
  for (const std::string step : {"f32[1, 1]{-2}", "f32[1, 1]{0}", "f32[1, 3]{1, 2, 4}"})
    EXPECT_EQ(divisions_left("%t = max(%p, f32{1})" + quantized_by(step)), 1) << step;
}

TEST(IntegerWinograd, IsExactOnSizesThatEndInsideATile) {
  const auto module = expect_same_outputs(
      on_cpu(use_integer_winograd, i16),
      product_of({"u8", "[1, 63, 11, 13]"}, {"i8", "[64, 63, 3, 3]", "[64, 1, 1, 1]"}, conv()), exactly);
  EXPECT_EQ(count_nodes(*module, "conv") + count_nodes(*module, "packed_conv"), 0);
  EXPECT_EQ(count_nodes(*module, "packed_matmul"), 1);
}

TEST(IntegerWinograd, LeavesWhatWouldNotGainOrCouldOverflow) {
  const AnyPass pass = on_cpu(use_integer_winograd, i16);
  const Operand image{"u8", "[1, 64, 16, 16]"};
  const Operand weights{"i8", "[64, 64, 3, 3]"};
  expect_unchanged(on_cpu(use_integer_winograd, u8), product_of(image, weights, conv()));
  expect_unchanged(pass, product_of(image, weights, conv(), false));
  expect_unchanged(pass, product_of(image, weights, conv(2)));
  expect_unchanged(pass, product_of({"u8", "[1, 4, 16, 16]"}, {"i8", "[4, 4, 3, 3]"}, conv()));
  expect_unchanged(pass, product_of({"u8", "[1, 918, 16, 16]"}, {"i8", "[64, 918, 3, 3]"}, conv()));
}

}  // namespace
}  // namespace onnxc::passes
