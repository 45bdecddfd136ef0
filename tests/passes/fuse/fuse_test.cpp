#include <fmt/core.h>
#include <gtest/gtest.h>

#include "passes/fuse/fuse.h"
#include "passes/lower/lower_attention.h"
#include "passes/lower/to_formulas.h"
#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;

std::string fused(const std::string& body) {
  const auto lower = [](ir::Function& function) {
    lower_attention(function);
    to_formulas(function);
    fuse(function);
    return true;
  };
  const std::string head = "func @main(%x: f32[64, 64], %p: f32[4, 64, 16], %row: f32[64], %i: i64[3]) {\n";
  return work_of(*expect_same_outputs(lower, head + body + " }")->entry);
}

const std::string product = "%m = packed_matmul(%x, %p) columns=64 epilogue={accumulator}\n";

TEST(Fuse, PutsBiasActivationAndResidualInTheEpilogue) {
  EXPECT_EQ(fused(product + "%b = add(%m, %row)\n%s = sigmoid(%b)\n%g = mul(%b, %s)\n%y = add(%g, %x)\nreturn %y"),
            "packed_matmul");
  EXPECT_EQ(fused(product + "%r = reshape(%m) shape=[8, 8, 64]\n%y = add(%r, %row)\nreturn %y"), "packed_matmul");
}

TEST(Fuse, KeepsOutOfTheEpilogueWhatReadsOtherElements) {
  EXPECT_EQ(fused(product + "%t = transpose(%m) order=[1, 0]\n%y = add(%m, %t)\nreturn %y"), "packed_matmul compute");
  EXPECT_EQ(fused(product + "%y = softmax(%m) axis=1\nreturn %y"), "packed_matmul compute");
  EXPECT_EQ(fused(product + "%y = exp(%m)\nreturn %y, %m"), "packed_matmul compute");
}

TEST(Fuse, MakesOneKernelOfANormWithItsNeighbours) {
  EXPECT_EQ(
      fused("%a = neg(%x)\n%n = normalize(%a) first_axis=1 epsilon=0.01 centered=true\n%y = mul(%n, %row)\nreturn %y"),
      "compute");
}

TEST(Fuse, ReadsAttentionInputsThroughTheirViews) {
  EXPECT_EQ(fused(R"(%r = reshape(%x) shape=[64, 4, 16]
    %q = transpose(%r) order=[1, 0, 2]
    %k = neg(%p)
    %y = attention(%q, %k, %q) scale=0.5 zero_nan_rows=false
    return %y)"),
            "fused_attention");
}

TEST(Fuse, DoesNotRepeatCostlyWorkOrFollowDataDependentReads) {
  EXPECT_EQ(fused("%e = sin(%row)\n%y = mul(%x, %e)\nreturn %y"), "compute compute");
  EXPECT_EQ(fused("%s = reduce(%x) kind=sum axes=[0]\n%y = sub(%x, %s)\nreturn %y"), "compute compute");
  EXPECT_EQ(fused("%e = exp(%x)\n%y = gather(%e, %i) axis=0\nreturn %y"), "compute compute");
}

TEST(Fuse, DoesNotRepeatAReductionAlongAnOpenAxisThatLooksShort) {
  const auto centered = [](std::string_view rows) {
    return function_text("%x: f32[n, 8]",
                         fmt::format("%s = compute(%x) shape=[8] element={{$0 < 8 | reduce.sum($32 < {0}, "
                                     "load.f32(0, [8*$32 + $0]))}}; "
                                     "%r = compute(%x, %s) shape=[{0}, 8] element={{$0 < {0}, $1 < 8 | "
                                     "sub(load.f32(0, [8*$0 + $1]), load.f32(1, [$1]))}}",
                                     rows));
  };
  expect_unchanged(fuse, centered("n/160"));
  EXPECT_EQ(work_of(*expect_same_outputs(fuse, centered("min(n, 2)"))->entry), "compute");
}

TEST(Fuse, SubstitutesAFormulaUnlessItsResultIsNeededToo) {
  const std::string steps = R"(func @main(%x: f32[6]) {
    %e = compute(%x) shape=[6] element={$0 < 6 | sin(load.f32(0, [$0]))}
    %r = compute(%e) shape=[6] element={$0 < 6 | neg(load.f32(0, [$0]))}
    )";
  expect_rewrites(
      fuse, steps + "return %r }",
      function_text("%x: f32[6]", "%r = compute(%x) shape=[6] element={$0 < 6 | neg(sin(load.f32(0, [$0])))}"));
  expect_unchanged(fuse, steps + "return %r, %e }");
}

TEST(Fuse, KeepsTheRightOperandWhenAConditionFolds) {
  EXPECT_EQ(fused(R"(%count = compute shape=[64] element={$0 < 64 | [$0]}
    %first = less_equal(i64{0}, %count)
    %second = less(%x, f32{0})
    %both = bit_and(%first, %second)
    %y = select(%both, f32{1}, f32{2})
    return %y)"),
            "compute");
}

TEST(Fuse, TakesALongChainOfDiamonds) {
  std::string body = "%v0 = neg(%x)\n";
  for (int k = 0; k < 40; ++k) {
    body += fmt::format("%a{0} = abs(%v{0})\n%b{0} = neg(%v{0})\n%v{1} = min(%a{0}, %b{0})\n", k, k + 1);
  }
  EXPECT_EQ(fused(body + "return %v40"), "compute");
}

TEST(Fuse, TurnsACopyInOrderIntoAnAlias) {
  EXPECT_EQ(fused("%a = transpose(%x) order=[1, 0]\n%y = transpose(%a) order=[1, 0]\nreturn %y"), "");
}

}  // namespace
}  // namespace onnxc::passes
