#include "passes/precision/precision.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>

#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/parse.h"
#include "compiler/ir/verify.h"
#include "compiler/support/error.h"
#include "passes/precision/quantized_values.h"
#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;
using enum ElementType;
using testing::ElementsAre;
using testing::HasSubstr;

class LowerPrecision : public testing::Test {
 protected:
  AnyPass with(const PrecisionOptions& options) {
    const Pipeline passes =
        precision_passes(options, [this](const std::string& warning) { warnings_.push_back(warning); });
    return std::ranges::find(passes, "lower-precision", &Pass::name)->run;
  }

  std::vector<std::string> warnings_;
};

/// The bits of each product's weights, in order; 0 if they are not quantized.
ir::Ints widths_in(ir::Module& module) {
  ir::Values weights;
  for (const auto& node : module.entry->nodes()) {
    if (node->as<ir::MatMul>() != nullptr) weights.push_back(node->operand(1));
  }
  ir::Ints widths;
  for (const ir::Value matrix : weights) {
    const std::optional<Blocks> blocks = as_blocks(matrix);
    widths.push_back(blocks ? blocks->bits() : 0);
  }
  return widths;
}

/// For short sums with weights that are rounded to 8 significant bits.
constexpr Tolerance rounded{0, 0.02};

const std::string small_layer = "%x: f32[3, 4], weight %w: f32[4, 5]";
const std::string product = "%r = matmul(%x, %w)";

TEST_F(LowerPrecision, NarrowsTheWeightsOfProductsAndConvolutions) {
  const std::string image = "%x: f32[1, 2, 6], weight %w: f32[3, 2, 2]";
  const std::string window = " strides=[1] dilations=[1] pads_before=[0] pads_after=[0]";
  for (const ElementType type : {f16, bf16}) {
    const std::string narrow = fmt::format("%n = narrow(%w) element={}; %v = cast(%n) target=f32; ", short_name(type));
    expect_rewrites(with({.compute = type}), function_text(small_layer, product),
                    function_text(small_layer, narrow + "%r = matmul(%x, %v)"), rounded);
    expect_rewrites(with({.compute = type}), function_text(image, "%r = conv(%x, %w)" + window),
                    function_text(image, narrow + "%r = conv(%x, %v)" + window), rounded);
  }
  EXPECT_THAT(warnings_, testing::IsEmpty());
}

TEST_F(LowerPrecision, LeavesWhatIsNoWideWeight) {
  for (const PrecisionOptions& options : {PrecisionOptions{.compute = f16}, PrecisionOptions{.weight_bits = 4}}) {
    expect_unchanged(with(options), function_text("%x: f32[3, 64], %w: f32[64, 64]", product));
    expect_unchanged(with(options), function_text("weight %x: f32[3, 64], weight %w: f32[64, 64]", product));
    expect_unchanged(with(options), function_text("%x: f64[3, 64], weight %w: f64[64, 64]", product));
    expect_unchanged(with(options), function_text("%x: f32[3, 64], weight %q: i8[64, 64], weight %s: f32[1, 1]",
                                                  "%w = dequantize(%q, %s); " + product));
  }
  expect_unchanged(with({.compute = bf16}), function_text("%x: f16[3, 4], weight %w: f16[4, 5]", product));
}

// A product with the identity gives the weights as they were stored. Their size differs from block to block and from
// column to column, so a scale that is shared too widely shows.
TEST_F(LowerPrecision, QuantizesEachBlockOfAColumnOnItsOwnScale) {
  constexpr int64_t rows = 100;
  constexpr int64_t columns = 48;
  Tensor identity = Tensor::zeros(f32, {rows, rows});
  for (int64_t k = 0; k < rows; ++k) identity.set(k * rows + k, Scalar::from_int(f32, 1));
  // Eight bits are off by half a step at most. Fewer have a level less above zero, and may be off by a whole one.
  for (const auto& [bits, block, error] :
       {std::tuple(8, 64, 0.51 / 127), {6, 32, 1.01 / 32}, {5, 32, 1.01 / 16}, {4, 32, 1.01 / 8}}) {
    const auto size_at = [block = block](int64_t k) {
      return std::ldexp(1, static_cast<int>(k % columns % 8 - k / columns / block * 5));
    };
    Tensor weights = random_tensor(f32, {rows, columns});
    for (int64_t k = 0; k < weights.size(); ++k)
      weights.set(k, Scalar::from_double(f32, weights.at(k).as_double() * size_at(k)));
    const auto module = ir::parse(function_text("%x: f32[100, 100], weight %w: f32[100, 48]", product));
    ASSERT_TRUE(with({.weight_bits = bits}).run(*module));
    ir::verify(*module);
    EXPECT_THAT(widths_in(*module), ElementsAre(bits));
    const Tensor stored = interpreter::run(*module, {identity, weights}).front();
    for (int64_t k = 0; k < weights.size(); ++k)
      ASSERT_NEAR(stored.at(k).as_double(), weights.at(k).as_double(), error * size_at(k)) << bits << " bits, at " << k;
  }
}

TEST_F(LowerPrecision, QuantizesZerosToZeros) {
  for (const int64_t bits : {8, 6, 5, 4}) {
    const std::string text = function_text("%x: f32[3, 64]", "%r = matmul(%x, f32[64, 64]{0})");
    EXPECT_EQ(count_nodes(*expect_same_outputs(with({.weight_bits = bits}), text, exactly), "quantize"), 1);
  }
}

TEST_F(LowerPrecision, QuantizesATiedTableOnceForBothItsUses) {
  const auto module =
      expect_same_outputs(with({.weight_bits = 8}),
                          function_text("%ids: i64[3], weight %table: f32[70, 64]",
                                        "%x = gather(%table, %ids); %w = transpose(%table) order=[1, 0]; " + product),
                          {0, 0.1});
  EXPECT_EQ(count_nodes(*module, "quantize"), 1);
  EXPECT_NE(module->entry->results()[0].operand(0).operand(0).as<ir::Dequantize>(), nullptr);
}

const std::string decoder = function_text(
    "%ids: i64[3], weight %table: f32[70, 64], weight %wv: f32[64, 64], weight %wo: f32[64, 64], "
    "weight %wup: f32[64, 128], weight %wdown: f32[128, 64]",
    R"(%x = gather(%table, %ids) from "embed"; %v = matmul(%x, %wv) from "v_proj"; %n = neg(%v); )"
    R"(%a = attention(%n, %n, %v); %o = matmul(%a, %wo) from "o_proj"; %up = matmul(%o, %wup) from "up_proj"; )"
    R"(%t = tanh(%up); %down = matmul(%t, %wdown) from "down_proj"; )"
    R"(%w = transpose(%table) order=[1, 0]; %r = matmul(%down, %w) from "head")");

TEST_F(LowerPrecision, GivesSensitiveWeightsMoreBitsOnlyAtFiveAndSix) {
  const auto widths = [&](int64_t bits, const std::string& text) {
    const auto module = ir::parse(text);
    with({.weight_bits = bits}).run(*module);
    return widths_in(*module);
  };
  EXPECT_THAT(widths(4, decoder), testing::Each(4));
  EXPECT_THAT(widths(5, decoder), ElementsAre(6, 5, 5, 6, 6));
  EXPECT_THAT(widths(6, decoder), ElementsAre(6, 6, 6, 6, 8));
  EXPECT_THAT(widths(8, decoder), testing::Each(8));
  EXPECT_THAT(widths(5, function_text("%x: f32[3, 256], weight %w: f32[256, 64]", product)), ElementsAre(5));
  const auto untied = [](int64_t columns) {
    return function_text(fmt::format("%ids: i64[3], weight %e: f32[4096, 384], weight %w: f32[384, {}]", columns),
                         "%x = gather(%e, %ids); " + product);
  };
  EXPECT_THAT(widths(5, untied(4096)), ElementsAre(6));
  EXPECT_THAT(widths(5, untied(4000)), ElementsAre(5));
}

TEST_F(LowerPrecision, GivesNodesTheBitsOfTheirLastPattern) {
  const auto widths = [&](const PrecisionOptions& options) {
    const auto module = ir::parse(decoder);
    with(options).run(*module);
    const auto quantized = count_nodes(*module, "quantize");
    const ir::Ints found = widths_in(*module);
    EXPECT_EQ(quantized, std::ssize(found) - std::ranges::count(found, 0)) << "the tied table is stored twice";
    return found;
  };
  EXPECT_THAT(widths({.weight_bits = 5, .node_bits = {{"proj", 4}, {"^o_", 8}}}), ElementsAre(4, 8, 4, 4, 6));
  EXPECT_THAT(widths({.weight_bits = 4, .node_bits = {{"embed", 8}, {"head", 6}}}), ElementsAre(4, 4, 4, 4, 8));
  EXPECT_THAT(widths({.keep_fp32 = {"up"}, .node_bits = {{"up|down", 5}}}), ElementsAre(0, 0, 0, 5, 0));
  EXPECT_THAT(warnings_, testing::IsEmpty());
  EXPECT_THAT(widths({.node_bits = {{"absent", 5}}}), testing::Each(0));
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("absent")));
}

TEST_F(LowerPrecision, TellsAVocabularyFromATableOfPositions) {
  const auto lowered = [&](const std::string& shape) {
    const auto module = ir::parse(function_text("%ids: i64[3], weight %w: f32" + shape, "%r = gather(%w, %ids)"));
    with({.compute = f16, .weight_bits = 8}).run(*module);
    return work_of(*module->entry);
  };
  EXPECT_THAT(lowered("[4096, 384]"), testing::EndsWith("quantize dequantize gather"));
  EXPECT_EQ(lowered("[512, 384]"), "narrow map gather");
  EXPECT_EQ(lowered("[8192, 64]"), "narrow map gather");
  EXPECT_EQ(lowered("[2, 384]"), "gather");
}

TEST_F(LowerPrecision, LeavesSmallMatricesUnquantizedAndWarns) {
  expect_unchanged(with({.weight_bits = 8}), function_text("%x: f32[3, 64], weight %w: f32[64, 63]", product));
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("found no weights")));
  expect_unchanged(with({.weight_bits = 8}), function_text("%x: f32[3, 31], weight %w: f32[31, 200]", product));
}

TEST_F(LowerPrecision, LeavesExemptNodesAndWarnsOfAPatternThatNamesNone) {
  const std::string text = function_text(small_layer, product + " from \"/lm_head/MatMul\"");
  expect_unchanged(with({.compute = f16, .keep_fp32 = {"head/"}}), text);
  EXPECT_THAT(warnings_, testing::IsEmpty());
  EXPECT_EQ(count_nodes(*expect_same_outputs(with({.compute = f16, .keep_fp32 = {"^head"}}), text, rounded), "narrow"),
            1);
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("^head")));
}

const std::string look_up = function_text("%x: f32[4], %i: i64[2]", "%r = gather(%x, %i)");

TEST(SetIoTypes, CastsJustInside) {
  const auto module = ir::parse(look_up);
  EXPECT_TRUE(set_io_types(*module, {.io = {{"i", i32}, {"output0", f16}}}));
  ir::verify(*module);
  EXPECT_TRUE(all_close(interpreter::run(*module, {tensor("f32[4]{1, 2, 3, 2049}"), tensor("i32[2]{3, 1}")}),
                        {tensor("f16[2]{2048, 2}")}, exactly));
}

TEST(SetIoTypes, LeavesAModelWithoutARequestAndRefusesAWrongOne) {
  expect_unchanged([](ir::Module& module) { return set_io_types(module, {}); }, look_up);
  EXPECT_THROW(set_io_types(*ir::parse(look_up), {.io = {{"y", f16}}}), UserError);
  EXPECT_THROW(set_io_types(*ir::parse(look_up), {.io = {{"i", f16}}}), UserError);
}

}  // namespace
}  // namespace onnxc::passes
