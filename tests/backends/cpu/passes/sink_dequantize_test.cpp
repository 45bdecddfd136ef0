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
    %y = dequantize(%n, %scale)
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
      %a = dequantize(%first, f32[1]{0.5})
      %second = call(%q, f32[1]{3}) callee=@block
      %b = dequantize(%second, f32[1]{3})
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
  func @main(%p: u8[2, 3], %q: u8[2, 3], %signed: i8[2, 3], %zero: u8[1, 1], %scales: f32[1, 3]) {
    %first = dequantize(%p, f32[1, 1]{0.5})
    %a = call(%first) callee=@block
    )" + steps +
         "\n%b = call(%second) callee=@block\nreturn %a, %b }";
}

TEST(SinkDequantize, MovesItIntoAFunctionWithAZeroPointIfAnyCallHasOne) {
  EXPECT_EQ(signature_after(consumer("%second = dequantize(%q, f32[1, 1]{3})")), "u8 f32 -> f32");
  EXPECT_EQ(signature_after(consumer("%second = dequantize(%q, f32[1, 1]{3}, %zero)")), "u8 u8 f32 -> f32");
}

TEST(SinkDequantize, LeavesArgumentsWhoseFormsDiffer) {
  expect_unchanged(sink_dequantize, consumer("%second = sin(%first)"));
  expect_unchanged(sink_dequantize, consumer("%second = dequantize(%q, %scales)"));
  expect_unchanged(sink_dequantize, consumer("%second = dequantize(%signed, f32[1, 1]{3})"));
}

}  // namespace
}  // namespace onnxc::passes
