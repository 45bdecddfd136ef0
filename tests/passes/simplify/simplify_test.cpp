#include "passes/simplify/simplify.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <random>

#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using test::function_text;

void becomes(std::string_view parameters, const std::string& before, const std::string& after) {
  test::expect_rewrites(simplify, function_text(parameters, before), function_text(parameters, after));
}

void stays(std::string_view parameters, const std::string& body) {
  test::expect_unchanged(simplify, function_text(parameters, body));
}

TEST(Simplify, MergesAndCancelsReshapesAndTransposes) {
  becomes("%x: f32[n, 6]", "%a = reshape(%x) shape=[n, 2, 3]; %r = reshape(%a) shape=[n, 6]", "");
  becomes("%x: f32[n, 6]", "%a = reshape(%x) shape=[n, 2, 3]; %r = reshape(%a) shape=[6*n]",
          "%r = reshape(%x) shape=[6*n]");
  becomes("%x: f32[3, 3]", "%r = transpose(%x) order=[0, 1]", "");
  becomes("%x: f32[a, b, c]", "%a = transpose(%x) order=[1, 2, 0]; %r = transpose(%a) order=[2, 0, 1]", "");
  becomes("%x: f32[a, b, c]", "%a = transpose(%x) order=[1, 2, 0]; %r = transpose(%a) order=[1, 2, 0]",
          "%r = transpose(%x) order=[2, 0, 1]");
  becomes("%x: f32[n, 1, 4]", "%r = transpose(%x) order=[1, 0, 2]", "%r = reshape(%x) shape=[1, n, 4]");
  stays("%x: f32[3, 3]", "%r = transpose(%x) order=[1, 0]");
}

TEST(Simplify, FindsOneTransposeInAChain) {
  for (const std::string batch : {"b", "1"}) {
    becomes("%x: f32[" + batch + ", 3, t, 4]",
            fmt::format("%a = reshape(%x) shape=[3*{0}, t, 4]; %b = transpose(%a) order=[0, 2, 1];"
                        "%r = reshape(%b) shape=[{0}, 3, 4, t]",
                        batch),
            "%r = transpose(%x) order=[0, 1, 3, 2]");
  }
  becomes("%x: f32[n, 4, 2, 3]",
          "%a = transpose(%x) order=[0, 2, 3, 1]; %b = reshape(%a) shape=[n, 6, 4]; %r = transpose(%b) order=[0, 2, 1]",
          "%r = reshape(%x) shape=[n, 4, 6]");
  stays("%x: f32[2, 3]",
        "%a = transpose(%x) order=[1, 0]; %b = reshape(%a) shape=[2, 3]; %r = transpose(%b) order=[1, 0]");
}

TEST(Simplify, KeepsTheMeaningOfRandomChainsOfViews) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::vector<std::string> shape{"n", "2", "3", "2"};
    std::string body = "%v0 = neg(%x);";
    for (int step = 1; step <= 4; ++step) {
      std::vector<std::string> factors;
      for (const std::string& size : shape) {
        for (const char factor : size) {
          if (factor != '*' && factor != '1') factors.emplace_back(1, factor);
        }
      }
      if (random() % 4 == 0) std::ranges::shuffle(factors, random);
      shape = {"1"};
      for (const std::string& factor : factors) {
        while (random() % 2 == 0) shape.emplace_back("1");
        shape.back() += "*" + factor;
      }
      std::vector<int64_t> order = identity_permutation(std::ssize(shape));
      std::ranges::shuffle(order, random);
      body += fmt::format("%s{0} = reshape(%v{1}) shape=[{2}]; %v{0} = transpose(%s{0}) order=[{3}];", step, step - 1,
                          fmt::join(shape, ", "), fmt::join(order, ", "));
      shape = permuted(shape, order);
    }
    test::expect_same_outputs(simplify, function_text("%x: f32[n, 2, 3, 2]", body + "%r = neg(%v4)"), test::exactly);
  }
}

TEST(Simplify, Slices) {
  becomes("%x: f32[n]", "%r = slice(%x) starts=[0] steps=[1] shape=[n]", "");
  stays("%x: f32[n]", "%r = slice(%x) starts=[n - 1] steps=[-1] shape=[n]");
  becomes("%x: f32[20]",
          "%a = slice(%x) starts=[18] steps=[-2] shape=[9]; %r = slice(%a) starts=[1] steps=[3] shape=[3]",
          "%r = slice(%x) starts=[16] steps=[-6] shape=[3]");
  becomes("%y: f32[n], %x: f32[4]", "%a = concat(%y, %x); %r = slice(%a) starts=[n] steps=[1] shape=[4]", "");
  stays("%y: f32[2], %x: f32[4]", "%a = concat(%y, %x); %r = slice(%a) starts=[1] steps=[1] shape=[4]");
}

TEST(Simplify, GathersOfConsecutiveIndicesAreSlices) {
  becomes("%x: f32[n, 5]", "%r = gather(%x, i64{-1}) axis=1",
          "%a = slice(%x) starts=[0, 4] steps=[1, 1] shape=[n, 1]; %r = reshape(%a) shape=[n]");
  stays("%x: f32[n, 5]", "%r = gather(%x, i64{0}) axis=0");
  stays("%x: f32[5]", "%r = gather(%x, i64[2]{-1, 0})");
  stays("%x: f32[5]", "%r = gather(%x, i64[2]{4, 5})");
}

TEST(Simplify, Concats) {
  becomes("%x: f32[2, 3], %e: f32[2, 0]", "%r = concat(%e, %x) axis=1", "");
  becomes("%x: f32[2], %y: f32[n]", "%a = concat(%x, %y); %r = concat(%a, %x)", "%r = concat(%x, %y, %x)");
  stays("%x: f32[2, 2], %y: f32[4, 1]", "%a = concat(%x, %x); %r = concat(%a, %y) axis=1");
}

TEST(Simplify, MapsAbsorbBroadcasts) {
  becomes("%x: f32[n, 3], %y: f32[3]", "%b = broadcast(%y) shape=[n, 3]; %r = add(%x, %b)", "%r = add(%x, %y)");
  becomes("%x: f32[3]", "%b = broadcast(%x) shape=[4, 3]; %r = exp(%b)",
          "%e = exp(%x); %r = broadcast(%e) shape=[4, 3]");
  stays("%x: f32[n], %y: f32[m]", "%b = broadcast(%y) shape=[n]; %r = add(%x, %b)");
}

TEST(Simplify, AppliesOnlyIdentitiesThatFloatsKeep) {
  for (const char* identity : {"mul(f32{1}, %x)", "div(%x, f32[3]{1})", "sub(%x, f32{0})", "add(%x, f32{-0})",
                               "pow(%x, f32{1})", "max(%x, f32{-inf})", "select(bool{1}, %x, f32{2})"}) {
    becomes("%x: f32[3]", std::string("%r = ") + identity, "");
  }
  for (const char* other : {"add(%x, f32{0})", "mul(%x, f32{0})", "sub(%x, %x)", "div(%x, %x)", "div(%x, f32{3})",
                            "pow(%x, f32{0.5})", "sub(f32{0}, %x)", "equal(%x, %x)", "div(%x, f32{1e-45})"}) {
    stays("%x: f32[3]", std::string("%r = ") + other);
  }
  becomes("%x: i32[3]", "%r = add(%x, i32{0})", "");
  stays("%x: i32[3]", "%r = div(%x, i32{2})");
  becomes("%x: f32[3]", "%r = mul(%x, f32[2, 1]{1})", "%r = broadcast(%x) shape=[2, 3]");
}

TEST(Simplify, CanonicalArithmetic) {
  becomes("%x: f32[2]", "%r = mul(f32[2]{2, 3}, %x)", "%r = mul(%x, f32[2]{2, 3})");
  becomes("%x: f32[2]", "%r = div(%x, f32{8})", "%r = mul(%x, f32{0.125})");
  becomes("%x: f32[2]", "%r = pow(%x, f32{3})", "%s = mul(%x, %x); %r = mul(%s, %x)");
  becomes("%x: f32[2], %c: bool[2]", "%n = bit_not(%c); %r = select(%n, %x, f32{2})", "%r = select(%c, f32{2}, %x)");
  becomes("%x: f32[2]", "%c = add(f32{1}, f32{2}); %r = mul(%x, %c)", "%r = mul(%x, f32{3})");
}

TEST(Simplify, SkipsOnlyCastsThatLoseNothing) {
  becomes("%x: f16[4]", "%a = cast(%x) target=f32; %r = cast(%a) target=f16", "");
  becomes("%x: bool[4]", "%a = cast(%x) target=i64; %r = cast(%a) target=f32", "%r = cast(%x) target=f32");
  stays("%x: f32[4]", "%a = cast(%x) target=i32; %r = cast(%a) target=bool");
  stays("%x: f32[4]", "%a = cast(%x) target=f16; %r = cast(%a) target=f32");
  stays("%x: i32[4]", "%a = cast(%x) target=f32; %r = cast(%a) target=i32");
  stays("%x: i8[4]", "%a = cast(%x) target=u16; %r = cast(%a) target=i32");
}

TEST(Simplify, EmptyTensors) {
  becomes("%x: f32[2, 0], %w: f32[0, 3]", "%r = matmul(%x, %w)", "%r = f32[2, 3]{0}");
  becomes("%x: f32[n, 0]", "%r = reduce(%x) kind=max axes=[1]", "%r = broadcast(f32{-inf}) shape=[n, 1]");
  becomes("%x: f32[n, 0]", "%r = exp(%x)", "%r = broadcast(f32{0}) shape=[n, 0]");
  becomes("%x: f32[2, 0]", "%r = exp(%x)", "%r = f32[2, 0]{}");
}

TEST(Simplify, SoftmaxOfFlattenedRows) {
  becomes("%x: f32[n, 2, 3]",
          "%a = reshape(%x) shape=[2*n, 3]; %s = softmax(%a) axis=1; %r = reshape(%s) shape=[n, 2, 3]",
          "%r = softmax(%x) axis=2");
  stays("%x: f32[n, 2, 3]", "%a = reshape(%x) shape=[n, 6]; %r = softmax(%a) axis=1");
}

TEST(Simplify, TakesAKnownBranch) {
  const std::string branches = R"(
    func @yes(%x: f32[2]) { %r = neg(%x)
      return %r }
    func @no(%x: f32[2]) { return %x }
  )";
  test::expect_rewrites(
      simplify,
      branches + function_text("%x: f32[2]", "%r = if(bool{1}, %x) then_branch=@yes else_branch=@no results=[f32[2]]"),
      function_text("%x: f32[2]", "%r = neg(%x)"));
}

}  // namespace
}  // namespace onnxc::passes
