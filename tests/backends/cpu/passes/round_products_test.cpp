#include "backends/cpu/passes/round_products.h"

#include <gtest/gtest.h>

#include "compiler/ir/decompose.h"
#include "passes/pipeline/matcher.h"
#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;

constexpr Tolerance sixteen_bits{1e-3, 1e-2};

AnyPass on_cpu(const std::string& cpu, ElementType operands) {
  backends::cpu::CpuTarget target = backends::cpu::describe_cpu("x86_64-linux-gnu", cpu);
  target.precision.operands = operands;
  return [target](ir::Module& module) { return round_products(module, target); };
}

const std::string product = "func @main(%x: f32[9, 300], weight %w: f32[300, 48]) {\n%r = matmul(%x, %w)\nreturn %r }";

TEST(RoundProducts, RoundsTheWeightsInBlocksThatNeedLittlePadding) {
  expect_rewrites(on_cpu("znver4", ElementType::i16), product,
                  "func @main(%x: f32[9, 300], weight %w: f32[300, 48]) {\n%p = pack(%w) panel=48\n"
                  "%q = pack_blocks(%p) format=[48, 16, 80, f32]\n"
                  "%r = packed_matmul(%x, %q) columns=48 epilogue={accumulator} round_left=true "
                  "format=[48, 16, 80, f32]\nreturn %r }",
                  sixteen_bits);
}

TEST(RoundProducts, TakesGroupedConvolutions) {
  const auto module = expect_same_outputs(on_cpu("znver4", ElementType::i16),
                                          "func @main(%x: f32[1, 70, 4, 5], weight %w: f32[96, 35, 3, 3]) {\n"
                                          "%r = conv(%x, %w) strides=[2, 2] dilations=[1, 1] pads_before=[1, 1] "
                                          "pads_after=[1, 1] groups=2\nreturn %r }",
                                          sixteen_bits);
  EXPECT_EQ(count_nodes(*module, "packed_conv"), 1);
  EXPECT_EQ(count_nodes(*module, "pack_blocks"), 1);
}

TEST(RoundProducts, WeightsThatAreMadeInEachRunAreRoundedAlike) {
  const auto spelled_out = [](ir::Function& function) {
    return rewrite_values(function, [&](ir::Value value) {
      if (value.as<ir::PackBlocks>() == nullptr) return ir::Value();
      return decompose(function, value.node().operation(), value.node().operands()).value();
    });
  };
  expect_same_outputs(spelled_out,
                      "func @main(%x: f32[2, 3, 45], %w: f32[2, 45, 13]) {\n%p = pack(%w) panel=8\n"
                      "%q = pack_blocks(%p) format=[8, 16, 32, f32]\n"
                      "%r = packed_matmul(%x, %q) columns=13 epilogue={accumulator} format=[8, 16, 32, f32]\n"
                      "return %r }",
                      {1e-3, 1e-3});
}

TEST(RoundProducts, TakesFloat16UnaskedOnlyInPlaceOfAnotherRounding) {
  const AnyPass unasked = on_cpu("znver4", ElementType::f32);
  const std::string parameters = "%x: f32[9, 300], %h: f16[9, 300], weight %w: f16[300, 48]";
  const auto module = expect_same_outputs(
      unasked, function_text(parameters, "%n = cast(%x) target=f16; %p = matmul(%n, %w); %r = cast(%p) target=f32"),
      sixteen_bits);
  EXPECT_NE(module->entry->results().front().as<ir::PackedMatMul>(), nullptr);
  EXPECT_EQ(module->entry->results().front().operand(0), module->entry->parameters().front());
  expect_unchanged(unasked, function_text(parameters, "%r = matmul(%h, %w)"));
}

TEST(RoundProducts, LeavesWhatIsNotAskedForOrWouldNotGain) {
  expect_unchanged(on_cpu("znver4", ElementType::f32), product);
  expect_unchanged(on_cpu("x86-64-v3", ElementType::bf16), product);
  for (const char* parameters : {"%x: f32[9, 300], %w: f32[300, 48]", "%x: f32[900, 4], weight %w: f32[4, 16]",
                                 "%x: f64[9, 300], weight %w: f64[300, 48]"}) {
    expect_unchanged(on_cpu("znver4", ElementType::i16), function_text(parameters, "%r = matmul(%x, %w)"));
  }
}

}  // namespace
}  // namespace onnxc::passes
