#include <fmt/core.h>
#include <gmock/gmock.h>

#include "backends/gpu/passes/narrow_activations.h"
#include "backends/gpu/passes/product_operands.h"
#include "backends/gpu/passes/scatters.h"
#include "compiler/ir/parse.h"
#include "compiler/ir/verify.h"
#include "tests/common/rewrites.h"

namespace onnxc::backends::gpu {
namespace {

using namespace test;
using testing::HasSubstr;

KernelOptions on_tensor_cores(ElementType precision = ElementType::f16) {
  return {.dialect = Dialect::cuda, .precision = precision, .tensor_cores = true};
}

AnyPass narrowing(const KernelOptions& options = on_tensor_cores()) {
  return [options](ir::Module& module) { return narrow_activations(module, options); };
}

std::vector<ElementType> types_of_products(const ir::Module& module) {
  std::vector<ElementType> types;
  for (const ir::Function* function : module.functions()) {
    for (const auto& node : function->nodes()) {
      if (node->as<ir::PackedMatMul>() != nullptr)
        types.insert(types.end(), {node->operand(0).element(), node->result().element()});
    }
  }
  return types;
}

/// Two products, of which the second adds `added`, and a formula that reads the result.
std::string two_products(const std::string& added, const std::string& round = " round_left=true") {
  return function_text("%x: f32[8, 4], weight %w: f16[4, 4, 1], weight %b: f32[8, 4], %residual: f32[8, 4]",
                       fmt::format("%p = packed_matmul(%x, %w) columns=4 epilogue={{accumulator}}{1};"
                                   "%q = packed_matmul(%p, %w, {0}) columns=4 "
                                   "epilogue={{$1 < 4 | add(accumulator, load.f32(2, [$1]))}}{1};"
                                   "%r = compute(%q) shape=[32] element={{$0 < 32 | neg(load.f32(0, [$0]))}}",
                                   added, round));
}

TEST(NarrowActivations, NarrowsFactorsAndResultsButNotAResidualStream) {
  using enum ElementType;
  EXPECT_THAT(types_of_products(*expect_same_outputs(narrowing(), two_products("%b"), {2e-3, 2e-3})),
              testing::ElementsAre(f16, f16, f16, f16));
  EXPECT_THAT(types_of_products(*expect_same_outputs(narrowing(), two_products("%residual"), {2e-3, 2e-3})),
              testing::ElementsAre(f16, f16, f16, f32));
}

TEST(NarrowActivations, PassesNarrowTensorsFromCallToCall) {
  const auto module = expect_same_outputs(narrowing(), R"(
func @layer(%x: f32[8, 4], weight %w: f16[4, 4, 1]) {
  %y = packed_matmul(%x, %w) columns=4 epilogue={accumulator} round_left=true
  return %y
}
func @main(%x: f32[8, 4], weight %w: f16[4, 4, 1]) {
  %a = call(%x, %w) callee=@layer
  %b = call(%a, %w) callee=@layer
  return %b
})",
                                          {2e-3, 2e-3});
  EXPECT_THAT(types_of_products(*module), testing::Each(ElementType::f16));
  EXPECT_EQ(work_of(*module->entry), "compute call call compute");
  EXPECT_EQ(module->functions().front()->name(), "layer");
}

TEST(NarrowActivations, StoresOnlyTheRoundedCopyInASixteenBitModel) {
  const std::string text = function_text(
      "%x: f32[8, 4], weight %w: f16[4, 4, 1]",
      "%wide = compute(%x) shape=[8, 4] element={$0 < 8, $1 < 4 | exp(load.f32(0, [4*$0 + $1]))};"
      "%copy = compute(%wide) shape=[8, 4] element={$0 < 8, $1 < 4 | cast.f32(cast.f16(load.f32(0, [4*$0 + $1])))};"
      "%r = packed_matmul(%copy, %w, %wide) columns=4 "
      "epilogue={$0 < 8, $1 < 4 | add(accumulator, load.f32(2, [4*$0 + $1]))} round_left=true");
  const auto module = expect_same_outputs(narrowing(on_tensor_cores(ElementType::f32)), text, {2e-3, 2e-3});
  for (const ir::Value operand : module->entry->results()[0].node().operands())
    EXPECT_EQ(operand.element(), ElementType::f16);
}

TEST(NarrowActivations, LeavesScoresWideWhoseMaskWouldBecomeInfinite) {
  for (const auto& [fill, type] : {std::pair("-1e9", ElementType::f32), {"-1e4", ElementType::f16}}) {
    const std::string text = function_text(
        "%x: f32[8, 4], weight %w: f16[4, 4, 1], %m: bool[8]",
        fmt::format("%p = packed_matmul(%x, %w, %m) columns=4 "
                    "epilogue={{$0 < 8 | select(load.bool(2, [$0]), accumulator, f32{{{}}})}} round_left=true;"
                    "%r = compute(%p) shape=[32] element={{$0 < 32 | neg(load.f32(0, [$0]))}}",
                    fill));
    EXPECT_EQ(types_of_products(*expect_same_outputs(narrowing(), text, {2e-3, 2e-3})).back(), type);
  }
}

TEST(NarrowActivations, LeavesProductsThatMayNotRoundAndDevicesWithoutTensorCores) {
  expect_unchanged(narrowing(), two_products("%b", ""));
  expect_unchanged(narrowing({.precision = ElementType::f16}), two_products("%b"));
}

TEST(NarrowAttention, TakesOnlyAttentionOnHalves) {
  const auto pass = [](ir::Function& function) { return narrow_attention(function, on_tensor_cores()); };
  const auto attention = [](const char* type) {
    return function_text(fmt::format("%x: {}[5, 8]", type), "%r = attention(%x, %x, %x)");
  };
  EXPECT_EQ(work_of(*expect_same_outputs(pass, attention("f16"), {1e-3, 1e-3})->entry), "fused_attention");
  expect_unchanged(pass, attention("f32"));
}

std::string sliced_product(const std::string& bias, int second_start) {
  return function_text(fmt::format("%x: f32[3, 4], weight %w: f32[4, 6], {}%b: f32[3]", bias),
                       fmt::format("%p = matmul(%x, %w); %k = slice(%p) starts=[0, 0] steps=[1, 1] shape=[3, 3];"
                                   "%v = slice(%p) starts=[0, {}] steps=[1, 1] shape=[3, 3]; %s = add(%v, %b);"
                                   "%r = mul(%k, %s)",
                                   second_start));
}

TEST(JoinBiases, AddsThemBeforeTheSlices) {
  const auto module = expect_same_outputs(join_biases, sliced_product("weight ", 3), exactly);
  for (const ir::Value part : module->entry->results()[0].node().operands()) {
    ASSERT_NE(part.as<ir::Slice>(), nullptr);
    EXPECT_NE(part.operand(0).as<ir::Map>(), nullptr);
  }
}

TEST(JoinBiases, LeavesOverlappingSlicesAndBiasesThatComeAtRunTime) {
  expect_unchanged(join_biases, sliced_product("weight ", 2));
  expect_unchanged(join_biases, sliced_product("", 3));
}

std::string convolution(int channels) {
  return function_text(fmt::format("%x: f32[1, 5, {}], weight %w: f16[1, 4, {}, 1]", channels, 2 * channels),
                       "%r = packed_conv(%x, %w) kernel=[2] strides=[1] dilations=[1] pads_before=[1] pads_after=[0] "
                       "channels=4 epilogue={accumulator} round_left=true");
}

TEST(PadChannels, FillsWholeChunksUnlessTheyWouldBeNearlyEmpty) {
  const auto pass = [](ir::Function& function) { return pad_channels(function, on_tensor_cores()); };
  EXPECT_EQ(expect_same_outputs(pass, convolution(3))->entry->results()[0].operand(0).dim(-1), 8);
  expect_unchanged(pass, convolution(1));
  expect_unchanged(pass, convolution(16));
}

std::string product_after(const std::string& rows, const std::string& element) {
  return function_text(fmt::format("%x: f32[{}, 4], weight %w: f32[3, 4, 1]", rows),
                       fmt::format("%n = compute(%x) shape=[{0}, 4] element={{$0 < {0}, $1 < 4 | {1}}};"
                                   "%r = packed_matmul(%n, %w) columns=3 epilogue={{accumulator}}",
                                   rows, element));
}

TEST(AbsorbPrologues, TakesCheapFormulasWhereRowsMayBeFew) {
  const std::string norm = "mul(load.f32(0, [4*$0 + $1]), reduce.sum($32 < 4, load.f32(0, [$32 < 4 | 4*$0 + $32])))";
  EXPECT_EQ(work_of(*expect_same_outputs(absorb_prologues, product_after("n", norm))->entry), "packed_matmul");
  expect_unchanged(absorb_prologues, product_after("5", norm));
  expect_unchanged(absorb_prologues, product_after("n", "exp(load.f32(0, [4*$0 + $1]))"));
}

std::string scatter_of(const std::string& source) {
  return function_text("%x: f32[8], %u: f32[8], %p: i64[3]",
                       fmt::format("%n = compute({}) shape=[3] element={{$0 < 3 | neg(load.f32(0, [2*$0]))}};"
                                   "%r = scatter(%x, %p, %n)",
                                   source));
}

TEST(AbsorbIntoScatters, TakesUpdatesUnlessTheyReadTheData) {
  EXPECT_EQ(work_of(*expect_same_outputs(absorb_into_scatters, scatter_of("%u"), exactly)->entry), "scatter");
  expect_unchanged(absorb_into_scatters, scatter_of("%x"));
}

TEST(TabulatePositions, LeavesOneSizeIfTheOthersDifferByConstants) {
  const auto positions = [](const std::string& last) {
    std::string values;
    for (int k = 0; k < 15; ++k) values += fmt::format("4*n + {}, ", k * k);
    return function_text("%x: f32[n]", fmt::format("%r = dims shape=[16] values=[{}{}]", values, last));
  };
  EXPECT_EQ(count_nodes(*expect_same_outputs(tabulate_positions, positions("4*n"), exactly), "dims"), 0);
  expect_unchanged(tabulate_positions, positions("n"));
}

std::string two_scatters(const std::string& second_updates) {
  return function_text(
      "%k: f32[4], %v: f32[4], %u: f32[2]",
      fmt::format(
          "%p = i64[2]{{3, 1}}; %a = scatter(%k, %p, %u) distinct=true; %n = reduce(%a) axes=[0]; %m = add(%n, %u);"
          "%b = scatter(%v, %p, {}) distinct=true; %r = concat(%a, %m, %b)",
          second_updates));
}

TEST(AdjoinScatters, MovesOneUpUnlessItNeedsWhatLiesBetween) {
  const auto module = ir::parse(two_scatters("%u"));
  EXPECT_TRUE(adjoin_scatters(*module->entry));
  ir::verify(*module);
  EXPECT_THAT(work_of(*module->entry), HasSubstr("scatter scatter"));
  expect_unchanged(adjoin_scatters, two_scatters("%m"));
}

}  // namespace
}  // namespace onnxc::backends::gpu
