#include <gtest/gtest.h>

#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/parse.h"
#include "passes/prune/kept_tokens.h"
#include "passes/prune/skip_padding.h"
#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;

const std::string pooled = "%k = reshape(%f) shape=[b, n, 1]\n%g = mul(%y, %k)\n%r = reduce(%g) kind=sum axes=[1]";
const std::string first_token = "%r = gather(%y, i64{0}) axis=1";

/// Two layers, each of which ends with `tail`. Masks of 0 and 1 hide a token.
std::string encoder(const std::string& head, const std::string& tail = "%r = add(%a, %x)",
                    const std::string& fill = "-inf") {
  return R"(func @layer(%x: f32[b, n, 4], %w: f32[4, 4], %bias: f32[b, 1, n]) {
              %q = matmul(%x, %w)
              %a = attention(%q, %x, %x, %bias)
              )" +
         tail + R"(
              return %r }
            func @main(%x: f32[b, n, 4], %w: f32[4, 4], %m: i64[b, n]) {
              %v = less(i64{1}, %m)
              %f = cast(%v) target=f32
              %s = select(%v, f32{0}, f32{)" +
         fill + R"(})
              %bias = reshape(%s) shape=[b, 1, n]
              %h = call(%x, %w, %bias) callee=@layer
              %y = call(%h, %w, %bias) callee=@layer
              )" +
         head + "\nreturn %r }";
}

TEST(SkipPadding, PacksTheTokensOfAllLayersInOneFunction) {
  const std::string by_product = "%k = reshape(%f) shape=[b, 1, n]\n%r = matmul(%k, %y)";
  const std::string by_choice = "%k = reshape(%v) shape=[b, n, 1]\n%r = select(%k, %y, f32{7})";
  for (const std::string& head : {pooled, first_token, by_product, by_choice}) {
    const auto module = expect_same_outputs(skip_padding, encoder(head));
    ASSERT_EQ(module->functions().size(), 2U);
    EXPECT_EQ(to_string(module->functions().front()->results().front().shape()), "[1, tokens, 4]");
  }
}

std::string reason_for(const std::string& text) {
  expect_unchanged(skip_padding, text);
  const auto module = ir::parse(text);
  skip_padding(*module);
  return module->remarks.size() == 1 ? module->remarks.front().message : "";
}

TEST(SkipPadding, SaysWhyHiddenPositionsMatter) {
  for (const auto& [text, reason] : std::vector<std::pair<std::string, std::string>>{
           {encoder("%r = neg(%y)"), "has a value at every position"},
           {encoder("%r = reduce(%y) kind=sum axes=[1]"), "mixes positions"},
           {encoder(pooled, "%r = scan(%a) axis=1"), "mixes positions"},
           {encoder(pooled, "%r = normalize(%a) first_axis=1"), "mixes positions"},
           {encoder(pooled, "%r = attention(%a, %a, %a)"), "without a mask"},
           {encoder(pooled, "%t = reduce(%a) kind=max axes=[0, 1, 2]\n%r = div(%a, %t)"), "dynamic quantization"},
       }) {
    EXPECT_NE(reason_for(text).find(reason), std::string::npos) << text;
  }
}

std::vector<int64_t> kept_by(const std::string& text, const std::string& mask,
                             const std::string& x = "f32[2, 3, 4]{1}") {
  const auto module = ir::parse(text);
  const MaskedAttention attention = find_masked_attention(*module).value();
  module->entry->set_results({kept_tokens(plan_tokens(*module, attention).plans.front(), attention)});
  module->entry->sweep();
  return interpreter::run(*module, {tensor(x), tensor("f32[4, 4]{1}"), tensor("i64[2, 3]" + mask)}).front().to_ints();
}

TEST(SkipPadding, KeepsJustTheTokensThatMatter) {
  using Kept = std::vector<int64_t>;
  EXPECT_EQ(kept_by(encoder(pooled), "{2, 0, 2, 0, 2, 0}"), (Kept{1, 0, 1, 0, 1, 0}));
  EXPECT_EQ(kept_by(encoder(first_token), "{2, 0, 2, 0, 2, 0}"), (Kept{1, 0, 1, 1, 1, 0}));
  // A wholly masked sequence gives NaN, the mean of all its values, or nothing that the pooling lets through.
  const std::string residual = "%r = add(%a, %x)";
  EXPECT_EQ(kept_by(encoder(pooled), "{2, 0, 0, 0, 0, 0}"), (Kept{1, 0, 0, 1, 1, 1}));
  EXPECT_EQ(kept_by(encoder(first_token, residual, "-1e9"), "{2, 0, 0, 0, 0, 0}"), (Kept{1, 0, 0, 1, 1, 1}));
  EXPECT_EQ(kept_by(encoder(pooled, residual, "-1e9"), "{2, 0, 0, 0, 0, 0}"), (Kept{1, 0, 0, 0, 0, 0}));
  // No norm keeps the scores from outweighing this mask.
  EXPECT_EQ(kept_by(encoder(pooled, residual, "-1e4"), "{2, 0, 2, 0, 2, 0}"), Kept(6, 1));
  EXPECT_EQ(kept_by(encoder(pooled), "{2, 0, 2, 0, 2, 0}", "f32[2, 3, 4]{nan}"), Kept(6, 1));
}

}  // namespace
}  // namespace onnxc::passes
