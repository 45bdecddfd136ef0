#include "passes/raise/dequantize.h"

#include <gtest/gtest.h>

#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;

TEST(RaiseDequantize, FindsActivationsWithTheirZeroPoint) {
  const std::string parameters = "%q: u8[2, 3], %z: u8[1, 3], %s: f32[1, 1]";
  expect_rewrites(
      raise_dequantize,
      function_text(parameters,
                    "%w = cast(%q) target=f32; %m = cast(%z) target=f32; %c = sub(%w, %m); %r = mul(%s, %c)"),
      function_text(parameters, "%r = dequantize(%q, %s, %z)"), exactly);
}

TEST(RaiseDequantize, FindsTheOperandsOfAnIntegerProduct) {
  const std::string parameters = "%a: u8[2, 3], %b: i8[3, 2]";
  expect_rewrites(
      raise_dequantize,
      function_text(
          parameters,
          "%w = cast(%a) target=i32; %x = sub(%w, i32[1, 1]{7}); %y = cast(%b) target=i32; %r = matmul(%x, %y)"),
      function_text(parameters, "%x = center(%a, u8[1, 1]{7}); %y = center(%b); %r = matmul(%x, %y)"), exactly);
}

// As PyTorch's quantization of weights in groups exports.
TEST(RaiseDequantize, FindsWeightsInGroupsAcrossViews) {
  const auto module = expect_same_outputs(
      raise_dequantize,
      function_text(
          "weight %q: i8[2, 8], weight %z: i8[2, 2, 1], weight %s: f32[2, 2, 1]",
          "%w = cast(%q) target=f32; %g = reshape(%w) shape=[2, 2, 4]; %m = cast(%z) target=f32; "
          "%c = sub(%g, %m); %d = mul(%c, %s); %j = reshape(%d) shape=[2, 8]; %r = transpose(%j) order=[1, 0]"),
      exactly);
  const ir::Value result = module->entry->results().front();
  ASSERT_NE(result.as<ir::Dequantize>(), nullptr);
  EXPECT_EQ(*result.as<ir::Dequantize>(), (ir::Dequantize{0, 4}));
  EXPECT_EQ(result.operand(2).element(), ElementType::i8);
}

TEST(RaiseDequantize, LeavesWiderIntegersAndOtherArithmetic) {
  expect_unchanged(raise_dequantize, function_text("%q: i16[2, 3]", "%w = cast(%q) target=f32; %r = mul(%w, f32{2})"));
  expect_unchanged(raise_dequantize, function_text("%q: u8[2, 3]", "%w = cast(%q) target=f32; %r = sub(f32{1}, %w)"));
  expect_unchanged(raise_dequantize,
                   function_text("%q: u8[2, 3], %x: f32[2, 3]", "%w = cast(%q) target=f32; %r = mul(%w, %x)"));
}

}  // namespace
}  // namespace onnxc::passes
