#include <fmt/core.h>

#include "passes/simplify/fold_batch_norm.h"
#include "passes/simplify/hoist_shared_work.h"
#include "passes/simplify/inline_functions.h"
#include "passes/simplify/mark_weights.h"
#include "passes/simplify/propagate_arguments.h"
#include "passes/simplify/prune_signatures.h"
#include "passes/simplify/simplify.h"
#include "passes/simplify/sink_broadcasts.h"
#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using test::expect_rewrites;
using test::expect_unchanged;
using test::function_text;

const std::string block = R"(
  func @block(%x: f32[2, 2]) {
    %a = matmul(%x, %x)
    %b = matmul(%a, %x)
    return %b }
)";

std::string calling_twice(const std::string& name, const std::string& type) {
  return "func @main(%x: " + type + ") {\n%a = call(%x) callee=@" + name + "\n%b = call(%a) callee=@" + name +
         "\nreturn %b }";
}

TEST(Inline, AFunctionCalledOnce) {
  expect_rewrites(inline_functions, block + R"(
    func @main(%x: f32[2, 2]) {
      %a = call(%x) callee=@block
      return %a })",
                  R"(
    func @main(%x: f32[2, 2]) {
      %a = matmul(%x, %x)
      %b = matmul(%a, %x)
      return %b })");
}

TEST(Inline, SmallFunctionsButNotBlocks) {
  expect_rewrites(inline_functions, "func @f(%x: f32[2]) { %a = exp(%x)\nreturn %a }\n" + calling_twice("f", "f32[2]"),
                  "func @main(%x: f32[2]) { %a = exp(%x)\n%b = exp(%a)\nreturn %b }");
  expect_unchanged(inline_functions, block + calling_twice("block", "f32[2, 2]"));
}

TEST(Inline, WorkOnColumnsOfAnyLength) {
  const auto module = [](const std::string& type) {
    std::string text = "func @f(%v0: " + type + ") {\n";
    for (int k = 0; k < 20; ++k) text += "%v" + std::to_string(k + 1) + " = tanh(%v" + std::to_string(k) + ")\n";
    return text + "return %v20 }\n" + calling_twice("f", type);
  };
  EXPECT_EQ(test::count_nodes(*test::expect_same_outputs(inline_functions, module("f32[n, 1]")), "call"), 0);
  expect_unchanged(inline_functions, module("f32[n, 2]"));
}

TEST(Inline, NeverBindsASymbolTwice) {
  expect_unchanged(inline_functions, R"(
    func @f(%x: i64) {
      bind(%x) symbol=n
      %d = dims element=i64 values=[n + 1]
      return %d }
  )" + calling_twice("f", "i64"));
}

TEST(PropagateArguments, MovesInWhatIsTheSameEverywhere) {
  const std::string main = R"(
    func @main(%x: i64[n]) {
      %d = dims element=i64 values=[n]
      %a = call(%x, %x, i64{2}, i64{3}, %d) callee=@f
      %b = call(%a, %a, i64{2}, i64{4}, %d) callee=@f
      return %b })";
  const std::string head = "func @f(%x: i64[n], %twin: i64[n], %same: i64, %other: i64, %size: i64) {";
  expect_rewrites(propagate_arguments, head + R"(
      %a = mul(%x, %same)
      %b = add(%a, %other)
      %c = mul(%b, %size)
      %d = add(%c, %twin)
      return %d })" + main,
                  head + R"(
      %a = mul(%x, i64{2})
      %b = add(%a, %other)
      %n = dims element=i64 values=[n]
      %c = mul(%b, %n)
      %d = add(%c, %x)
      return %d })" + main);
}

std::string loop_with(const std::string& parameters, const std::string& step, const std::string& arguments) {
  return "func @body(%i: i64, %sum: f32" + parameters + ") {\n%next = add(%sum, " + step +
         ")\nreturn bool{1}, %next }\nfunc @main(%x: f32) {\n%r = loop(i64{3}, bool{1}, f32{1}" + arguments +
         ") body=@body carried=1 trips=3\nreturn %r }";
}

TEST(PropagateArguments, ReachesCapturesButNotCarriedValues) {
  expect_rewrites(propagate_arguments, loop_with(", %c: f32", "%c", ", f32{1}"),
                  loop_with(", %c: f32", "f32{1}", ", f32{1}"));
}

/// Two calls of a function that reads all its parameters, and whose results are all used.
const std::string two_different_calls = R"(
  func @f(%x: f32[2], %scale: f32) {
    %r = mul(%x, %scale)
    return %r }
  func @main(%x: f32[2]) {
    %a = call(%x, f32{2}) callee=@f
    %b = call(%a, f32{3}) callee=@f
    return %b })";

TEST(PropagateArguments, MovesInConstantsOfAnySize) {
  const auto module = test::expect_same_outputs(propagate_arguments, R"(
    func @f(%x: f32[5000], %shift: f32[5000]) {
      %r = add(%x, %shift)
      return %r }
    func @main(%x: f32[5000]) {
      %a = call(%x, f32[5000]{2}) callee=@f
      %b = call(%a, f32[5000]{2}) callee=@f
      return %b })");
  EXPECT_EQ(module->functions().front()->parameters()[1].uses(), 0);
}

TEST(PropagateArguments, LeavesConstantsThatDifferBetweenCalls) {
  expect_unchanged(propagate_arguments, two_different_calls);
}

TEST(PruneSignatures, LeavesWhatIsUsedAndTheInputsOfTheModel) {
  expect_unchanged(prune_signatures, two_different_calls);
  expect_unchanged(prune_signatures, test::function_text("%x: f32[2], %unused: f32[2]", "%r = neg(%x)"));
}

TEST(PruneSignatures, DropsResultsAndThenWhatTheyNeeded) {
  expect_rewrites(prune_signatures, R"(
    func @f(%y: f32[2], %x: f32[2]) {
      %a = exp(%y)
      %b = neg(%x)
      return %a, %b }
    func @main(%x: f32[2], %y: f32[2]) {
      %a, %b = call(%y, %x) callee=@f
      return %b })",
                  R"(
    func @f(%x: f32[2]) {
      %b = neg(%x)
      return %b }
    func @main(%x: f32[2], %y: f32[2]) {
      %b = call(%x) callee=@f
      return %b })");
}

TEST(PruneSignatures, KeepsWhatEitherBranchOrTheLoopNeeds) {
  expect_rewrites(prune_signatures, R"(
    func @yes(%x: f32, %z: f32, %y: f32) { return %x }
    func @no(%x: f32, %z: f32, %y: f32) { return %y }
    func @main(%c: bool, %x: f32, %y: f32, %z: f32) {
      %r = if(%c, %x, %z, %y) then_branch=@yes else_branch=@no results=[f32]
      return %r })",
                  R"(
    func @yes(%x: f32, %y: f32) { return %x }
    func @no(%x: f32, %y: f32) { return %y }
    func @main(%c: bool, %x: f32, %y: f32, %z: f32) {
      %r = if(%c, %x, %y) then_branch=@yes else_branch=@no results=[f32]
      return %r })");
  expect_rewrites(prune_signatures, loop_with(", %a: f32, %b: f32", "%b", ", f32{5}, %x"),
                  loop_with(", %b: f32", "%b", ", %x"));
}

TEST(HoistSharedWork, ComputesAMaskOnceAndLeavesItsViews) {
  expect_rewrites(hoist_shared_work, R"(
    func @f(%x: f32[2, n], %keep: bool[n]) {
      check left=1 right=n at_most=true
      %bias = select(%keep, f32{0}, f32{-9})
      %wide = broadcast(%bias) shape=[2, n]
      %r = add(%x, %wide)
      return %r }
    func @main(%x: f32[2, n], %keep: bool[n]) {
      %a = call(%x, %keep) callee=@f
      %b = call(%a, %keep) callee=@f
      return %b })",
                  R"(
    func @f(%x: f32[2, n], %keep: bool[n], %bias: f32[n]) {
      check left=1 right=n at_most=true
      %wide = broadcast(%bias) shape=[2, n]
      %r = add(%x, %wide)
      return %r }
    func @main(%x: f32[2, n], %keep: bool[n]) {
      check left=1 right=n at_most=true
      %bias = select(%keep, f32{0}, f32{-9})
      %a = call(%x, %keep, %bias) callee=@f
      %b = call(%a, %keep, %bias) callee=@f
      return %b })");
}

TEST(HoistSharedWork, LeavesADequantizationWithItsProduct) {
  expect_unchanged(hoist_shared_work, R"(
    func @f(%x: f32[n, 2], %codes: i8[2, 2], %scale: f32[1, 1], %zero: i8[1, 1]) {
      %w = dequantize(%codes, %scale, %zero)
      %r = matmul(%x, %w)
      return %r }
    func @main(%x: f32[n, 2], %codes: i8[2, 2], %scale: f32[1, 1], %zero: i8[1, 1]) {
      %a = call(%x, %codes, %scale, %zero) callee=@f
      %b = call(%a, %codes, %scale, %zero) callee=@f
      return %b })");
}

const std::string adds_mask = R"(
    func @f(%x: f32[4, n], %mask: f32[4, n]) { %r = add(%x, %mask)
      return %r }
    func @main(%x: f32[4, n], %row: f32[1, n]) {
      %mask = broadcast(%row) shape=[4, n]
      %a = call(%x, %mask) callee=@f
)";

TEST(SinkBroadcasts, PassesTheSource) {
  expect_rewrites(sink_broadcasts, adds_mask + "%b = call(%a, %mask) callee=@f\n return %b }", R"(
    func @f(%x: f32[4, n], %unused: f32[4, n], %row: f32[1, n]) {
      %mask = broadcast(%row) shape=[4, n]
      %r = add(%x, %mask)
      return %r }
    func @main(%x: f32[4, n], %row: f32[1, n]) {
      %mask = broadcast(%row) shape=[4, n]
      %a = call(%x, %mask, %row) callee=@f
      %b = call(%a, %mask, %row) callee=@f
      return %b })");
}

TEST(SinkBroadcasts, LeavesWhatOneCallPassesWhole) {
  expect_unchanged(sink_broadcasts, adds_mask + "%b = call(%a, %x) callee=@f\n return %b }");
}

TEST(Simplify, DecidesComparisonsOfARangeByItsBounds) {
  const auto comparing = [](const std::string& comparison) {
    return function_text("%x: f32[n]", "%i = compute shape=[n] element={$0 < n | [$0]}; " + comparison);
  };
  const auto filled = [](const std::string& truth) {
    return function_text("%x: f32[n]", "%r = broadcast(bool{" + truth + "}) shape=[n]");
  };
  expect_rewrites(simplify, comparing("%r = less_equal(i64{0}, %i)"), filled("1"));
  expect_rewrites(simplify, comparing("%r = less(%i, i64{0})"), filled("0"));
  expect_unchanged(simplify, comparing("%r = less(i64{0}, %i)"));
  expect_unchanged(simplify, comparing("%r = less_equal(%i, i64{5})"));
}

TEST(HoistSharedWork, LeavesAZeroPointWithItsProduct) {
  expect_unchanged(hoist_shared_work, R"(
    func @f(%x: i32[n, 2], %w: i8[2, 2], %zero: i8[1, 2]) {
      %centered = center(%w, %zero)
      %r = matmul(%x, %centered)
      return %r }
    func @main(%x: i32[n, 2], %w: i8[2, 2], %zero: i8[1, 2]) {
      %a = call(%x, %w, %zero) callee=@f
      %b = call(%a, %w, %zero) callee=@f
      return %b })");
}

TEST(HoistSharedWork, LeavesWhatDiffersBetweenCalls) {
  expect_unchanged(hoist_shared_work, block + calling_twice("block", "f32[2, 2]"));
  expect_unchanged(hoist_shared_work, R"(
    func @f(%size: i64, %shared: i64) {
      bind(%size) symbol=m
      %d = dims element=i64 values=[m]
      %r = add(%shared, %d)
      return %r }
    func @main(%x: i64, %shared: i64) {
      %a = call(%x, %shared) callee=@f
      %b = call(%a, %shared) callee=@f
      return %b })");
}

TEST(MarkWeights, OnlyWhatIsFixedAtEverySite) {
  const auto module = [](const std::string& weight) {
    return "func @inner(" + weight + R"(%w: f32, %y: f32) { %r = mul(%w, %y)
      return %r }
    func @outer()" +
           weight + R"(%w: f32, %sometimes: f32, %sized: f32) {
      %e = exp(%w)
      %y = add(%sometimes, %sized)
      %r = call(%e, %y) callee=@inner
      return %r }
    func @main(%x: f32, %v: f32[n]) {
      %d = dims element=i64 values=[n]
      %n = cast(%d) target=f32
      %a = call(f32{1}, f32{2}, %n) callee=@outer
      %b = call(f32{3}, %a, %n) callee=@outer
      return %b })";
  };
  expect_rewrites(mark_weights, module(""), module("weight "));
  expect_rewrites(mark_weights, loop_with(", %c: f32", "%c", ", f32{2}"),
                  loop_with(", weight %c: f32", "%c", ", f32{2}"));
  expect_rewrites(mark_weights, loop_with(", weight %c: f32", "%c", ", %x"), loop_with(", %c: f32", "%c", ", %x"));
}

const std::string convolution = R"(
  func @layer(%x: f32[n, 4, 5], weight %w: f32[2, 2, 3], weight %b: f32[2, 1], weight %s: f32[2, 1], %y: f32[2, 1],
              weight %across: f32[3]) {
)";
const std::string window = " strides=[1] dilations=[1] pads_before=[0] pads_after=[0] groups=2\n";

/// Calls @layer once for each of the scales.
std::string caller(const std::vector<std::string>& scales = {"2, -3"}, const std::string& more_results = "") {
  std::string text = "\nfunc @main(%x: f32[n, 4, 5], %y: f32[2, 1]) {\n";
  for (size_t k = 0; k < scales.size(); ++k) {
    text += fmt::format(
        "%r{}{} = call(%x, f32[2, 2, 3]{{1, -2, 3, -4, 5, 6, 1, 2, -3, 4, 5, 6}}, f32[2, 1]{{1, 2}}, f32[2, 1]{{{}}}, "
        "%y, "
        "f32[3]{{1, 2, 3}}) callee=@layer\n",
        k, more_results, scales[k]);
  }
  return text + fmt::format("return %r0, %r{} }}", scales.size() - 1);
}

TEST(FoldBatchNorm, IntoAConvolutionAndItsBias) {
  expect_rewrites(fold_batch_norm, convolution + "%c = conv(%x, %w)" + window + R"(
      %centered = sub(%c, %b)
      %scaled = mul(%s, %centered)
      %r = add(%scaled, %b)
      return %r })" + caller(),
                  convolution + R"(
      %column = reshape(%s) shape=[2, 1, 1]
      %weights = mul(%w, %column)
      %c = conv(%x, %weights))" +
                      window + R"(
      %negated = neg(%b)
      %scaled = mul(%negated, %s)
      %bias = add(%scaled, %b)
      %r = add(%c, %bias)
      return %r })" + caller());
}

TEST(FoldBatchNorm, IntoAMatMul) {
  const std::string head = "func @main(%x: f32[n, 2]) {\n%w = f32[2, 3]{1, 2, 3, 4, 5, 6}\n%s = f32[3]{2, 3, 4}\n";
  expect_rewrites(fold_batch_norm, head + "%p = matmul(%x, %w)\n%r = mul(%p, %s)\nreturn %r }",
                  head + "%v = mul(%w, %s)\n%r = matmul(%x, %v)\nreturn %r }");
}

TEST(FoldBatchNorm, LeavesWeightsThatAnyCallWouldMakeInfinite) {
  const std::string head = convolution + "%c = conv(%x, %w)" + window;
  expect_unchanged(fold_batch_norm, head + "%r = div(%c, %s)\nreturn %r }" + caller({"2, 3", "2, 0"}));
  expect_unchanged(fold_batch_norm, head + "%r = mul(%c, %s)\nreturn %r }" + caller({"1e38, 3", "2, 3"}));
}

TEST(FoldBatchNorm, LeavesQuantizedWeights) {
  expect_unchanged(fold_batch_norm, R"(
    func @main(%x: f32[n, 2]) {
      %w = dequantize(i8[2, 3]{1, 2, 3, 4, 5, 6}, f32[1, 3]{0.5, 0.25, 2})
      %p = matmul(%x, %w)
      %r = mul(%p, f32[3]{1, 2, 3})
      return %r })");
}

TEST(FoldBatchNorm, LeavesOtherProducts) {
  const std::string head = convolution + "%c = conv(%x, %w)" + window;
  expect_unchanged(fold_batch_norm, head + "%r = mul(%c, %y)\nreturn %r }" + caller());
  expect_unchanged(fold_batch_norm, head + "%r = mul(%c, %across)\nreturn %r }" + caller());
  expect_unchanged(fold_batch_norm, head + "%r = mul(%c, %s)\nreturn %r, %c }" + caller({"2, 3"}, ", %c"));
  expect_unchanged(fold_batch_norm, head + "%r = div(%s, %c)\nreturn %r }" + caller());
  expect_unchanged(fold_batch_norm, head + "%a = add(%c, %y)\n%r = mul(%a, %s)\nreturn %r }" + caller());
  expect_unchanged(fold_batch_norm, R"(
    func @main(%x: f32[n, 2]) {
      %p = matmul(%x, f32[2, 1]{1, 2})
      %r = mul(%p, f32[3]{1, 2, 3})
      return %r })");
}

}  // namespace
}  // namespace onnxc::passes
