#include <fmt/core.h>
#include <gtest/gtest.h>

#include "passes/lower/exact_float_sums.h"
#include "passes/lower/layouts.h"
#include "passes/lower/lower_attention.h"
#include "passes/lower/pack_contractions.h"
#include "passes/lower/split_weights.h"
#include "passes/lower/to_formulas.h"
#include "passes/simplify/mark_weights.h"
#include "passes/simplify/prune_signatures.h"
#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;

const std::string same_size = " strides=[1, 1] dilations=[1, 1] pads_before=[1, 1] pads_after=[1, 1] groups=";

bool pack(ir::Function& function) { return pack_contractions(function, {}); }

TEST(PackContractions, PicksThePanelThatWastesLeast) {
  const auto rewrites = [](int columns, int panel) {
    const std::string head = "func @main(%x: f32[n, 5], %w: f32[5, " + std::to_string(columns) + "]) {\n";
    expect_rewrites(pack, head + "%y = matmul(%x, %w)\nreturn %y }",
                    head + "%p = pack(%w) panel=" + std::to_string(panel) + "\n%y = packed_matmul(%x, %p) columns=" +
                        std::to_string(columns) + " epilogue={accumulator}\nreturn %y }");
  };
  rewrites(48, 16);
  rewrites(23, 24);
  rewrites(7, 8);
}

TEST(PackContractions, LeavesIntegersDoublesAndSingleColumns) {
  for (const std::string operands :
       {"%x: i32[4, 5], %w: i32[5, 32]", "%x: f64[4, 5], %w: f64[5, 32]", "%x: f32[4, 5], %w: f32[5, 1]"}) {
    expect_unchanged(pack, "func @main(" + operands + ") { %y = matmul(%x, %w)\nreturn %y }");
  }
}

TEST(PackContractions, KeepsNarrowAndQuantizedWeightsCompact) {
  const auto pack_blocks = [](ir::Function& function) {
    TargetFacts facts;
    facts.reads_blocks = true;
    return pack_contractions(function, facts);
  };
  const auto packed = [&](const std::string& stored, const std::string& weights) {
    const auto module = expect_same_outputs(
        pack_blocks, function_text("%x: f32[3, 64], " + stored, weights + "; %r = matmul(%x, %w)"), {1e-4, 1e-3});
    const ir::Value matrix = module->entry->results()[0].operand(1);
    return fmt::format("{} {}", name_of(matrix.node().operation()), short_name(matrix.element()));
  };
  EXPECT_EQ(packed("weight %h: f16[64, 16]", "%w = cast(%h) target=f32"), "pack f16");
  EXPECT_EQ(packed("weight %q: u4[64, 16], weight %s: f32[2, 16]", "%w = dequantize(%q, %s) block=32"),
            "pack_blocks u32");
  EXPECT_EQ(packed("weight %q: i8[64, 16], weight %s: f32[1, 16]", "%w = dequantize(%q, %s)"), "pack_blocks u32");
  // The kernels take blocks of a multiple of 16.
  EXPECT_EQ(packed("weight %q: u4[64, 16], weight %s: f32[8, 16]", "%w = dequantize(%q, %s) block=8"), "pack f32");
}

TEST(PackContractions, TakesEachKindOfConvolutionItsOwnWay) {
  const auto lowered = [](const std::string& weights, const std::string& window) {
    const std::string text =
        "func @main(%x: f32[2, 16, 5, 4], %w: f32" + weights + ") { %y = conv(%x, %w)" + window + "\nreturn %y }";
    return expect_same_outputs(pack, text);
  };
  EXPECT_EQ(count_nodes(*lowered("[12, 8, 3, 3]", same_size + "2"), "packed_conv"), 1);
  EXPECT_EQ(count_nodes(*lowered("[12, 16, 1, 1]",
                                 " strides=[1, 1] dilations=[1, 1] pads_before=[0, 0] pads_after=[0, 0] groups=1"),
                        "packed_matmul"),
            1);
  EXPECT_EQ(count_nodes(*lowered("[12, 16, 1, 1]", same_size + "1"), "packed_matmul"), 0);
  EXPECT_EQ(work_of(*lowered("[32, 1, 3, 3]", same_size + "16")->entry), "transpose transpose compute transpose");
}

// The operands are near 255, and the sums far above 2^24.
std::string integer_product(const std::string& type, const std::string& left, const std::string& right,
                            const std::string& product) {
  return fmt::format(R"(func @main(%a: {0}{1}, %b: u8{2}) {{
    %high = bit_not(%a)
    %higher = bit_not(%b)
    %x = cast(%high) target=i32
    %w = center(%higher)
    %y = {3}
    return %y }})",
                     type, left, right, product);
}

TEST(ExactFloatSums, SplitsLongSums) {
  const auto split = [](const std::string& left, const std::string& right, const std::string& product) {
    return expect_same_outputs(use_exact_float_sums, integer_product("u8", left, right, product), exactly);
  };
  EXPECT_EQ(count_nodes(*split("[2, n, 1001]", "[1001, 5]", "matmul(%x, %w)"), "reduce"), 1);
  EXPECT_EQ(count_nodes(*split("[2, 3, 700]", "[1, 700, 5]", "matmul(%x, %w)"), "reduce"), 1);
  EXPECT_EQ(count_nodes(*split("[3, 200]", "[200, 5]", "matmul(%x, %w)"), "reduce"), 0);
  EXPECT_EQ(count_nodes(*split("[1, 70, 4, 4]", "[3, 70, 3, 3]", "conv(%x, %w)" + same_size + "1"), "conv"), 3);
}

TEST(ExactFloatSums, LeavesWiderIntegers) {
  expect_unchanged(use_exact_float_sums, integer_product("u16", "[3, 20]", "[20, 5]", "matmul(%x, %w)"));
}

TEST(LowerAttention, AbsorbsATransposeOfHeads) {
  const auto lowered = [](const std::string& rest) {
    return work_of(*expect_same_outputs(lower_attention, R"(func @main(%q: f32[2, s, 4], %k: f32[2, t, 4], %m: f32[t]) {
      %a = attention(%q, %k, %k, %m) scale=0.5 zero_nan_rows=true
      )" + rest + "}")
                        ->entry);
  };
  EXPECT_EQ(lowered("%y = transpose(%a) order=[1, 0, 2]\nreturn %y"), "fused_attention");
  EXPECT_EQ(lowered("%y = transpose(%a) order=[0, 2, 1]\nreturn %y"), "fused_attention transpose");
  EXPECT_EQ(lowered("%y = transpose(%a) order=[1, 0, 2]\nreturn %y, %a"), "fused_attention transpose");
  expect_unchanged(lower_attention,
                   "func @main(%q: f64[2, 4]) { %a = attention(%q, %q, %q) scale=1 zero_nan_rows=false\nreturn %a }");
}

TEST(PropagateLayouts, KeepsChannelsLastAcrossCalls) {
  const auto module = expect_same_outputs(propagate_layouts, R"(
    func @block(%x: f32[2, 3, 4, 5], %bias: f32[3, 1, 1]) {
      %biased = add(%x, %bias)
      %last = transpose(%biased) order=[0, 2, 3, 1]
      %work = softmax(%last) axis=3
      %first = transpose(%work) order=[0, 3, 1, 2]
      %sum = add(%first, %x)
      return %sum }
    func @main(%x: f32[2, 4, 5, 3], %bias: f32[3, 1, 1]) {
      %first = transpose(%x) order=[0, 3, 1, 2]
      %a = call(%first, %bias) callee=@block
      %b = call(%a, %bias) callee=@block
      %c = concat(%a, %b) axis=1
      %last = transpose(%c) order=[0, 2, 3, 1]
      return %last })");
  EXPECT_EQ(count_nodes(*module, "transpose"), 0);
  EXPECT_EQ(module->functions().size(), 2);
}

TEST(PropagateLayouts, LeavesOtherTransposesAndSmallOperands) {
  expect_unchanged(propagate_layouts, R"(func @main(%x: f32[2, 3, 4, 5], %small: f32[1, 1, 5, 4]) {
    %heads = transpose(%x) order=[0, 2, 1, 3]
    %scale = transpose(%small) order=[0, 3, 1, 2]
    %y = mul(%heads, %scale)
    return %y })");
}

bool split(ir::Module& module) {
  mark_weights(module);
  split_weights(module);
  prune_signatures(module);
  return true;
}

const std::string packing_layer = R"(func @layer(%x: f32[n, 2], %w: f32[2, 2]) {
  %t = transpose(%w) order=[1, 0]
  %p = pack(%t) panel=8
  %y = packed_matmul(%x, %p) columns=2 epilogue={accumulator}
  return %y }
)";

TEST(SplitWeights, PacksOncePerDistinctWeight) {
  const auto module = expect_same_outputs(split, packing_layer + R"(func @main(%x: f32[n, 2]) {
    %a = call(%x, f32[2, 2]{1, 2, 3, 4}) callee=@layer
    %b = call(%a, f32[2, 2]{5, 6, 7, 8}) callee=@layer
    %c = call(%b, f32[2, 2]{1, 2, 3, 4}) callee=@layer
    return %c })");
  EXPECT_EQ(work_of(*module->initializer), "transpose pack transpose pack");
  EXPECT_EQ(work_of(*module->functions()[1]), "packed_matmul");
  EXPECT_EQ(work_of(*module->entry), "call call call");
}

TEST(SplitWeights, ReachesIntoBothBranchesOfAnIf) {
  const auto module = expect_same_outputs(split, packing_layer + R"(
    func @other(%x: f32[n, 2], %w: f32[2, 2]) {
      %e = exp(%w)
      %y = matmul(%x, %e)
      return %y }
    func @main(%x: f32[n, 2], %c: bool) {
      %a = if(%c, %x, f32[2, 2]{1, 2, 3, 4}) then_branch=@layer else_branch=@other results=[f32[n, 2]] binds=[]
      %d = bit_not(%c)
      %b = if(%d, %x, f32[2, 2]{0, 1, 0, 2}) then_branch=@layer else_branch=@other results=[f32[n, 2]] binds=[]
      return %a, %b })");
  EXPECT_EQ(module->initializer->results().size(), 4);
  EXPECT_EQ(count_nodes(*module, "pack"), 2);
}

TEST(SplitWeights, LeavesRunTimeArgumentsAndWorkThatSwells) {
  const auto mixed = expect_same_outputs(split, packing_layer + R"(func @main(%x: f32[n, 2], %w: f32[2, 2]) {
    %a = call(%x, f32[2, 2]{1, 2, 3, 4}) callee=@layer
    %b = call(%a, %w) callee=@layer
    return %b })");
  EXPECT_EQ(work_of(*mixed->initializer), "");
  const auto swelling = expect_same_outputs(split, R"(func @main(%x: f32[300, 300]) {
    %w = cast(i8[300, 300]{3}) target=f32
    %y = mul(%x, %w)
    return %y })");
  EXPECT_EQ(work_of(*swelling->initializer), "");
}

TEST(SplitWeights, TakesProductsAndNormsOfWeightsAlone) {
  const auto split = [](const std::string& left) {
    return expect_same_outputs(
        split_weights,
        function_text("%x: f32[2, 3]", "%n = normalize(" + left +
                                           ") first_axis=1 epsilon=0.01; "
                                           "%p = matmul(%n, f32[3, 3]{1, 0, 2, 5, 1, 0, 0, 3, 1}); %r = add(%x, %p)"));
  };
  EXPECT_EQ(split("f32[2, 3]{1, 2, 4, 8, 3, 0}")->entry->nodes().size(), 1);
  EXPECT_TRUE(split("%x")->initializer->results().empty());
}

TEST(ToFormulas, SeparatesOnlyReductionsThatWouldBeRepeated) {
  const auto lowered = [](const std::string& axis) {
    const std::string text = "func @main(%x: f32[n, 7]) { %y = softmax(%x) axis=" + axis + "\nreturn %y }";
    return work_of(*expect_same_outputs(to_formulas, text)->entry);
  };
  EXPECT_EQ(lowered("1"), "compute");
  EXPECT_EQ(lowered("0"), "compute compute compute");
  expect_unchanged(to_formulas, "func @main(%x: f32[6]) { %y = reshape(%x) shape=[2, 3]\nreturn %y }");
}

}  // namespace
}  // namespace onnxc::passes
