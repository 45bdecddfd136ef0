#include "backends/cpu/passes/sink_dequantize.h"

#include <gtest/gtest.h>

#include "compiler/support/text.h"
#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;

/// The element types that the first function takes and gives after the pass.
std::string signature_after(const std::string& text) {
  const auto module = expect_same_outputs(sink_dequantize, text, exactly);
  const auto types = [](const ir::Values& values) {
    return join(values, " ", [](ir::Value value) { return std::string(short_name(value.element())); });
  };
  return types(module->functions().front()->parameters()) + " -> " + types(module->functions().front()->results());
}

/// A block that ends by dequantizing with %scale, which is a weight or not as `kind` says.
std::string producer(const std::string& kind) {
  return "func @block(%q: u8[3], " + kind + R"( %scale: f32[1]) {
    %n = bit_not(%q)
    %wide = cast(%n) target=f32
    %y = mul(%wide, %scale)
    return %y }
  )";
}

const std::string two_scales = R"(func @main(%q: u8[3]) {
  %a = call(%q, f32[1]{0.5}) callee=@block
  %b = call(%q, f32[1]{3}) callee=@block
  return %a, %b })";

TEST(SinkDequantize, MovesItOutOfAFunctionWithTheScaleOfEachCall) {
  expect_rewrites(sink_dequantize, producer("weight") + two_scales, R"(
    func @block(%q: u8[3], weight %scale: f32[1]) {
      %n = bit_not(%q)
      return %n }
    func @main(%q: u8[3]) {
      %first = call(%q, f32[1]{0.5}) callee=@block
      %first_wide = cast(%first) target=f32
      %a = mul(%first_wide, f32[1]{0.5})
      %second = call(%q, f32[1]{3}) callee=@block
      %second_wide = cast(%second) target=f32
      %b = mul(%second_wide, f32[1]{3})
      return %a, %b })",
                  exactly);
}

TEST(SinkDequantize, LeavesARunTimeScaleAndABranch) {
  expect_unchanged(sink_dequantize, producer("") + R"(func @main(%q: u8[3], %scale: f32[1]) {
    %a = call(%q, %scale) callee=@block
    return %a })");
  expect_unchanged(sink_dequantize, producer("weight") + R"(func @main(%q: u8[3], %c: bool) {
    %a = call(%q, f32[1]{0.5}) callee=@block
    %b = if(%c, %q, f32[1]{3}) then_branch=@block else_branch=@block results=[f32[3]]
    return %a, %b })");
}

/// Calls one block with the dequantized %p, and with the %second that `steps` make.
std::string consumer(const std::string& steps) {
  return R"(func @block(%x: f32[2, 3]) {
    %y = neg(%x)
    return %y }
  func @main(%p: u8[2, 3], %q: u8[2, 3], %signed: i8[2, 3], %zero: u8, %scales: f32[3]) {
    %wide = cast(%p) target=f32
    %first = mul(%wide, f32{0.5})
    %a = call(%first) callee=@block
    )" + steps +
         "\n%b = call(%second) callee=@block\nreturn %a, %b }";
}

const std::string widened = "%w = cast(%q) target=f32\n";

TEST(SinkDequantize, MovesItIntoAFunctionWithAZeroPointIfAnyCallHasOne) {
  EXPECT_EQ(signature_after(consumer(widened + "%second = mul(%w, f32{3})")), "u8 f32 -> f32");
  EXPECT_EQ(
      signature_after(consumer(widened + "%z = cast(%zero) target=f32\n%c = sub(%w, %z)\n%second = mul(%c, f32{3})")),
      "u8 u8 f32 -> f32");
}

TEST(SinkDequantize, LeavesArgumentsWhoseFormsDiffer) {
  expect_unchanged(sink_dequantize, consumer("%second = sin(%first)"));
  expect_unchanged(sink_dequantize, consumer(widened + "%second = mul(%w, %scales)"));
  expect_unchanged(sink_dequantize, consumer("%w = cast(%signed) target=f32\n%second = mul(%w, f32{3})"));
}

}  // namespace
}  // namespace onnxc::passes
