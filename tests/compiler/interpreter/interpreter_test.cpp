#include "compiler/interpreter/interpreter.h"

#include <gmock/gmock.h>

#include "compiler/ir/parse.h"
#include "compiler/support/error.h"
#include "tests/common/rewrites.h"

namespace onnxc::interpreter {
namespace {

using test::all_close;
using test::tensor;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// `operation` has constants for operands.
Tensor result_of(const std::string& operation) {
  return run(*ir::parse(test::function_text("", "%r = " + operation)), {})[0];
}

void expect_result(const std::string& operation, std::string_view expected, test::Tolerance tolerance = test::exactly) {
  EXPECT_TRUE(all_close(result_of(operation), tensor(expected), tolerance)) << operation;
}

TEST(Interpreter, IntegerArithmetic) {
  const std::string signs = "(i8[6]{7, -7, 7, -7, -128, 5}, i8[6]{2, 2, -2, -2, -1, 0})";
  expect_result("div" + signs, "i8[6]{3, -3, -3, 3, -128, 0}");
  expect_result("rem" + signs, "i8[6]{1, -1, 1, -1, 0, 0}");
  expect_result("mod" + signs, "i8[6]{1, 1, -1, -1, 0, 0}");
  expect_result("add(u4[3]{15, 1, 2}, u4{2})", "u4[3]{1, 3, 4}");
  expect_result("pow(i64[4]{3, -1, 2, 0}, i64[4]{39, -3, -1, 0})", "i64[4]{4052555153018976267, -1, 0, 1}");
  expect_result("less(u64{18446744073709551615}, u64{1})", "bool{0}");
  expect_result("shift_right(i8[2]{-128, 1}, i8[2]{1, 8})", "i8[2]{64, 0}");
  expect_result("bit_not(bool[2]{0, 1})", "bool[2]{1, 0}");
}

TEST(Interpreter, FloatArithmetic) {
  expect_result("max(f32[3]{nan, 1, 1}, f32[3]{1, nan, 2})", "f32[3]{nan, nan, 2}");
  expect_result("round(f16[4]{0.5, 1.5, 2.5, -1.5})", "f16[4]{0, 2, 2, -2}");
  expect_result("mod(f32[2]{-5.5, 5.5}, f32[2]{2, -2})", "f32[2]{0.5, -0.5}");
  expect_result("sub(f32[2, 1]{10, 20}, f32[3]{1, 2, 3})", "f32[2, 3]{9, 8, 7, 19, 18, 17}");
  expect_result("bitcast(f32{1}) target=u32", "u32{1065353216}");
  // From PyTorch.
  expect_result("gelu(f32[2]{1, -2})", "f32[2]{0.8413447, -0.04550026}", {1e-6, 0});
  expect_result("gelu_tanh(f32[2]{1, -2})", "f32[2]{0.841192, -0.04540231}", {1e-6, 0});
}

TEST(Interpreter, MovesElementsOfAnyType) {
  for (const std::string type : {"i4", "u8", "f16", "f32", "i64"}) {
    const std::string x = type + "[2, 3]{0, 1, 2, 3, 4, 5}";
    expect_result("transpose(" + x + ") order=[1, 0]", type + "[3, 2]{0, 3, 1, 4, 2, 5}");
    expect_result("slice(" + x + ") starts=[1, 2] steps=[-1, -2] shape=[2, 2]", type + "[2, 2]{5, 3, 2, 0}");
    expect_result("concat(" + x + ", " + type + "[2, 1]{6, 7}) axis=1", type + "[2, 4]{0, 1, 2, 6, 3, 4, 5, 7}");
    expect_result("gather(" + x + ", i32[2]{-1, 0}) axis=1", type + "[2, 2]{2, 0, 5, 3}");
    expect_result("broadcast(" + type + "[2, 1]{1, 2}) shape=[2, 2]", type + "[2, 2]{1, 1, 2, 2}");
    expect_result("pack(" + x + ") panel=2", type + "[2, 2, 2]{0, 1, 3, 4, 2, 0, 5, 0}");
  }
  expect_result(R"(gather(string[2]{"a", "b"}, i64[3]{1, 1, 0}))", R"(string[3]{"b", "b", "a"})");
  expect_result(R"(select(bool[2]{0, 1}, string[2]{"a", "b"}, string{"c"}))", R"(string[2]{"c", "b"})");
}

TEST(Interpreter, ScattersInOrder) {
  const std::string operands = "(f32[3]{1, 2, 3}, i64[3]{2, 0, 2}, f32[3]{10, 20, 30})";
  expect_result("scatter" + operands, "f32[3]{20, 2, 30}");
  expect_result("scatter" + operands + " combine=sum", "f32[3]{21, 2, 43}");
}

TEST(Interpreter, ReducesScansAndSorts) {
  expect_result("reduce(f32[3]{1e10, 1, -1e10}) kind=sum axes=[0]", "f32[1]{1}");
  expect_result("reduce(i32[2, 2, 2]{1, 2, 3, 4, 5, 6, 7, 8}) kind=product axes=[0, 2]", "i32[1, 2, 1]{60, 672}");
  expect_result("reduce(f32[2, 0]{}) kind=min axes=[1]", "f32[2, 1]{inf}");
  expect_result("scan(i32[3, 2]{1, 2, 3, 4, 5, 6}) kind=sum axis=0", "i32[3, 2]{1, 2, 4, 6, 9, 12}");
  expect_result("sort(f32[5]{2, nan, 1, 2, nan})", "i64[5]{2, 0, 3, 1, 4}");
  expect_result("sort(f32[5]{2, nan, 1, 2, nan}) descending=true", "i64[5]{1, 4, 0, 3, 2}");
}

TEST(Interpreter, Contractions) {
  expect_result("matmul(i32[2, 1, 2]{1, 2, 3, 4}, i32[2, 2]{5, 6, 7, 8})", "i32[2, 1, 2]{19, 22, 43, 50}");
  expect_result("matmul(f32[2, 2, 0]{}, f32[0, 1]{})", "f32[2, 2, 1]{0}");
  expect_result(
      "conv(f32[1, 2, 4]{1, 2, 3, 4, 5, 6, 7, 8}, f32[2, 1, 2]{1, 10, 2, 0}) strides=[2] dilations=[2] "
      "pads_before=[1] pads_after=[0] groups=2",
      "f32[1, 2, 2]{20, 42, 0, 12}");
}

TEST(Interpreter, FormulasAreLazyAndChecked) {
  expect_result("compute(f32[2]{5, 6}) shape=[3] element={$0 < 3 | select(less([$0], [2]), load.f32(0, [$0]), f32{9})}",
                "f32[3]{5, 6, 9}");
  EXPECT_THAT([] { result_of(R"(compute(bool{0}) element={checked(load.bool(0, [0]), f32{1}, "no luck")} from "n")"); },
              ThrowsMessage<UserError>(HasSubstr("node \"n\": no luck")));
  EXPECT_THAT([] { result_of("gather(f32[2]{1}, i64{2})"); }, ThrowsMessage<UserError>(HasSubstr("out of range")));
}

// Summing each column again for each of its elements would take 10^10 steps.
TEST(Interpreter, RemembersReductionsAcrossOuterLoops) {
  expect_result("softmax(f32[65536, 2]{3}) axis=0", "f32[65536, 2]{1.52587890625e-05}");
}

TEST(Interpreter, BindsAndChecksSymbols) {
  const auto module = ir::parse(R"(
    symbol m in [0, 3]
    func @main(%x: f32[n], %y: f32[n], %count: i64) {
      bind(%count) symbol=m
      check left=m right=n at_most=true message="too many"
      %r = slice(%x) starts=[0] steps=[1] shape=[m]
      return %r })");
  const auto take = [&](std::string_view y, std::string_view count) {
    return run(*module, {tensor("f32[2]{1, 2}"), tensor(y), tensor(count)})[0];
  };
  EXPECT_TRUE(all_close(take("f32[2]{0}", "i64{1}"), tensor("f32[1]{1}")));
  EXPECT_THAT([&] { take("f32[2]{0}", "i64{3}"); }, ThrowsMessage<UserError>(HasSubstr("too many (3 and 2)")));
  EXPECT_THAT([&] { take("f32[2]{0}", "i64{4}"); }, ThrowsMessage<UserError>(HasSubstr("from 0 to 3")));
  EXPECT_THAT([&] { take("f32[3]{0}", "i64{1}"); }, ThrowsMessage<UserError>(HasSubstr("argument 1 is f32[3]")));
}

TEST(Interpreter, BranchesBindTheSizeThatTheyGive) {
  const auto module = ir::parse(R"(
    func @yes() { return f32[1]{1} }
    func @no() { return f32[2]{2} }
    func @main(%c: bool) {
      %x = if(%c) then_branch=@yes else_branch=@no results=[f32[n]] binds=[n]
      %r = dims element=i64 values=[n]
      return %x, %r })");
  EXPECT_TRUE(all_close(run(*module, {tensor("bool{1}")}), {tensor("f32[1]{1}"), tensor("i64{1}")}));
  EXPECT_TRUE(all_close(run(*module, {tensor("bool{0}")}), {tensor("f32[2]{2}"), tensor("i64{2}")}));
}

TEST(Interpreter, LoopsCarryGrowAndStack) {
  const auto module = ir::parse(R"(
    func @body(%i: i64, %seen: i64[n], %last: i64) {
      %item = reshape(%i) shape=[1]
      %more = concat(%seen, %item)
      %go = less(%i, %last)
      return %go, %more, %i }
    func @main(%limit: i64) {
      %seen, %trips = loop(%limit, bool{1}, i64[1]{9}, i64{2}) body=@body carried=1 trips=t binds=[n, t]
      return %seen, %trips })");
  EXPECT_TRUE(all_close(run(*module, {tensor("i64{9}")}), {tensor("i64[4]{9, 0, 1, 2}"), tensor("i64[3]{0, 1, 2}")}));
  EXPECT_TRUE(all_close(run(*module, {tensor("i64{1}")}), {tensor("i64[2]{9, 0}"), tensor("i64[1]{0}")}));
  EXPECT_TRUE(all_close(run(*module, {tensor("i64{0}")}), {tensor("i64[1]{9}"), tensor("i64[0]{}")}));
}

}  // namespace
}  // namespace onnxc::interpreter
