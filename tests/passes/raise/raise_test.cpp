#include <fmt/core.h>

#include <algorithm>

#include "passes/pipeline/pass_manager.h"
#include "passes/pipeline/portable_passes.h"
#include "passes/raise/attention.h"
#include "passes/raise/gelu.h"
#include "passes/raise/normalize.h"
#include "passes/raise/softmax.h"
#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using test::expect_rewrites;
using test::expect_unchanged;
using test::function_text;

std::string of_x(const std::string& body) { return function_text("%x: f32[n, 4], %y: f32[n, 4]", body); }

const std::string erf_term = "%u = div(%x, f32{1.4142135}); %e = erf(%u); %t = add(%e, f32{1});";

TEST(RaiseGelu, InAnyGrouping) {
  for (const char* rest : {"%p = mul(%x, %t); %r = mul(%p, f32{0.5})", "%h = mul(f32{0.5}, %x); %r = mul(%h, %t)",
                           "%h = div(%t, f32{2}); %r = mul(%x, %h)"}) {
    expect_rewrites(raise_gelu, of_x(erf_term + rest), of_x("%r = gelu(%x)"));
  }
  for (const char* inner :
       {"%c = pow(%x, f32{3}); %d = mul(%c, f32{0.044715}); %s = add(%x, %d); %u = mul(%s, f32{0.7978846});",
        "%a = mul(%x, f32{0.044715}); %b = mul(%a, %x); %s = add(%b, f32{1}); %d = mul(%x, f32{0.7978846});"
        "%u = mul(%d, %s);"}) {
    const std::string outer = "%e = tanh(%u); %t = add(%e, f32{1}); %h = mul(%x, f32{0.5}); %r = mul(%h, %t)";
    expect_rewrites(raise_gelu, of_x(inner + outer), of_x("%r = gelu_tanh(%x)"));
  }
}

TEST(RaiseGelu, LeavesLookAlikes) {
  expect_unchanged(raise_gelu, of_x(erf_term + "%p = mul(%y, %t); %r = mul(%p, f32{0.5})"));
  expect_unchanged(raise_gelu, of_x(erf_term + "%p = mul(%x, %t); %r = mul(%p, f32{0.501})"));
  expect_unchanged(raise_gelu, of_x(erf_term + "%p = mul(%x, %t); %r = mul(%p, f32[2, 1, 1]{0.5})"));
  expect_unchanged(raise_gelu, of_x("%u = div(%x, f32{1.41}); %e = erf(%u); %t = add(%e, f32{1}); %p = mul(%x, %t);"
                                    "%r = mul(%p, f32{0.5})"));
}

std::string mean(const std::string& name, const std::string& of, int axis = 1, const std::string& count = "f32{4}") {
  return fmt::format("{0}_sum = reduce({1}) kind=sum axes=[{2}]; {0} = div({0}_sum, {3});", name, of, axis, count);
}

const std::string centered = mean("%m", "%x") + "%d = sub(%x, %m); %q = mul(%d, %d);";
const std::string divided = "%e = add(%v, f32{0.25}); %s = sqrt(%e); %r = div(%d, %s)";

TEST(RaiseNormalize, LayerNorm) {
  expect_rewrites(raise_normalize, of_x(centered + mean("%v", "%q") + divided),
                  of_x("%r = normalize(%x) first_axis=1 epsilon=0.25"));
}

TEST(RaiseNormalize, RmsNorm) {
  for (const char* rest : {"%s = sqrt(%e); %i = div(f32{1}, %s); %r = mul(%x, %i)",
                           "%i = pow(%e, f32{-0.5}); %r = mul(%i, %x)", "%s = sqrt(%e); %r = div(%x, %s)"}) {
    expect_rewrites(raise_normalize,
                    of_x("%q = pow(%x, f32{2});" + mean("%v", "%q") + "%e = add(%v, f32{0.25});" + rest),
                    of_x("%r = normalize(%x) first_axis=1 epsilon=0.25 centered=false"));
  }
}

TEST(RaiseNormalize, OverARunTimeSize) {
  expect_rewrites(raise_normalize,
                  function_text("%d: f32[n]",
                                "%k = dims element=i64 values=[n]; %n = cast(%k) target=f32;"
                                "%q = mul(%d, %d);" +
                                    mean("%v", "%q", 0, "%n") + divided),
                  function_text("%d: f32[n]", "%r = normalize(%d) epsilon=0.25 centered=false"));
}

TEST(RaiseNormalize, LeavesLookAlikes) {
  expect_unchanged(raise_normalize, of_x(centered + mean("%v", "%q", 1, "f32{3}") + divided));
  expect_unchanged(raise_normalize, of_x(centered + mean("%v", "%q", 0) + divided));
  expect_unchanged(raise_normalize, of_x("%d = neg(%x); %q = mul(%y, %y);" + mean("%v", "%q") + divided));
  expect_unchanged(raise_normalize,
                   of_x(centered + mean("%v", "%q") + "%s = sqrt(%v); %e = add(%s, f32{0.25}); %r = div(%d, %e)"));
}

TEST(RaiseNormalize, DoesNotCenterOnAnotherMean) {
  const std::string shifted = mean("%m", "%y") + "%d = sub(%x, %m);";
  expect_rewrites(raise_normalize, of_x(shifted + "%q = mul(%d, %d);" + mean("%v", "%q") + divided),
                  of_x(shifted + "%r = normalize(%d) first_axis=1 epsilon=0.25 centered=false"));
}

TEST(RaiseSoftmax, OnlyOverOneAxisAndWithTheShift) {
  const std::string shifted = "%m = reduce(%x) kind=max axes=[1]; %d = sub(%x, %m); %e = exp(%d);";
  expect_rewrites(raise_softmax, of_x(shifted + "%s = reduce(%e) kind=sum axes=[1]; %r = div(%e, %s)"),
                  of_x("%r = softmax(%x) axis=1"));
  expect_unchanged(raise_softmax, of_x(shifted + "%s = reduce(%e) kind=sum axes=[0]; %r = div(%e, %s)"));
  expect_unchanged(raise_softmax, of_x("%e = exp(%x); %s = reduce(%e) kind=sum axes=[1]; %r = div(%e, %s)"));
}

bool all_passes(ir::Module& module) {
  return std::ranges::any_of(run_pipeline(portable_passes(), module), &PassRecord::changed);
}

std::string of_qkv(const std::string& body) {
  return function_text(
      "%q: f32[b, 2, s, 4], %k: f32[b, 2, t, 4], %v: f32[b, 2, t, 3], %mask: f32[b, 1, 1, t], %keep: bool[s, t],"
      "%factor: f32[1], %shared: f32[b, 1, t, 3]",
      "%kt = transpose(%k) order=[0, 1, 3, 2]; %qk = matmul(%q, %kt);" + body);
}

const std::string weigh_values = "; %p = softmax(%s) axis=3; %r = matmul(%p, %v)";

void expect_attention(const std::string& before, const std::string& after) {
  expect_rewrites(all_passes, of_qkv(before), of_qkv(after));
}

TEST(RaiseAttention, WithTheScaleAnywhere) {
  const std::string after = "%r = attention(%q, %k, %v) scale=0.25";
  expect_attention("%s = div(%qk, f32{4})" + weigh_values, after);
  expect_attention("%a = mul(%q, f32{0.5}); %b = mul(%kt, f32[1]{0.5}); %s = matmul(%a, %b)" + weigh_values, after);
  expect_attention("%a = add(%qk, %mask); %s = mul(%a, f32{0.25})" + weigh_values,
                   "%m = mul(%mask, f32{0.25}); %r = attention(%q, %k, %v, %m) scale=0.25");
  expect_attention("%s = mul(%qk, %factor)" + weigh_values,
                   "%f = reshape(%factor); %a = mul(%q, %f); %r = attention(%a, %k, %v)");
}

TEST(RaiseAttention, WithMasks) {
  expect_attention("%s = add(%mask, %qk)" + weigh_values, "%r = attention(%q, %k, %v, %mask)");
  expect_attention("%s = add(%qk, f32[1, 1]{0})" + weigh_values, "%r = attention(%q, %k, %v)");
  expect_attention(
      "%a = select(%keep, %qk, f32{-3.4e38}); %s = add(%a, %mask)" + weigh_values,
      "%a = select(%keep, f32{0}, f32{-3.4e38}); %m = add(%a, %mask); %r = attention(%q, %k, %v, %m, %keep)");
  expect_attention("%s = select(%keep, %qk, f32{-1})" + weigh_values,
                   "%m = select(%keep, f32{0}, f32{-1}); %r = attention(%q, %k, %v, %m, %keep)");
  expect_attention("%a = add(%qk, %mask); %s = max(%a, f32{-3.4e38})" + weigh_values,
                   "%m = max(%mask, f32{-3.4e38}); %r = attention(%q, %k, %v, %m)");
  expect_attention(
      "%s = select(%keep, f32{-inf}, %qk); %p = softmax(%s) axis=3; %n = is_nan(%p); %z = select(%n, f32{0}, %p);"
      "%r = matmul(%z, %v)",
      "%m = select(%keep, f32{-inf}, f32{0}); %n = bit_not(%keep);"
      "%r = attention(%q, %k, %v, %m, %n) zero_nan_rows=true");
}

TEST(RaiseAttention, WithHeadsFoldedIntoTheBatch) {
  expect_attention(
      "%q3 = reshape(%q) shape=[2*b, s, 4]; %k3 = reshape(%k) shape=[2*b, t, 4]; %v3 = reshape(%v) shape=[2*b, t, 3];"
      "%t = transpose(%k3) order=[0, 2, 1]; %a = matmul(%q3, %t); %a4 = reshape(%a) shape=[b, 2, s, t];"
      "%m = add(%a4, %mask); %s = reshape(%m) shape=[2*b, s, t]; %p = softmax(%s) axis=2; %r = matmul(%p, %v3)",
      "%a = attention(%q, %k, %v, %mask); %r = reshape(%a) shape=[2*b, s, 3]");
}

TEST(RaiseAttention, WithValuesSharedByHeads) {
  expect_attention("%p = softmax(%qk) axis=3; %r = matmul(%p, %shared)",
                   "%w = broadcast(%shared) shape=[b, 2, t, 3]; %r = attention(%q, %k, %w)");
}

TEST(RaiseAttention, LeavesLookAlikes) {
  expect_unchanged(raise_attention, of_qkv("%p = softmax(%qk) axis=2; %r = matmul(%p, %v)"));
  expect_unchanged(raise_attention, of_qkv("%s = select(%keep, %qk, %mask)" + weigh_values));
  expect_unchanged(raise_attention, of_qkv("%s = mul(%qk, %mask)" + weigh_values));
  expect_unchanged(raise_attention, of_qkv("%s = sub(%mask, %qk)" + weigh_values));
  expect_unchanged(raise_attention, of_qkv("%s = tanh(%qk)" + weigh_values));
  expect_unchanged(raise_attention, of_qkv("%h = cast(%qk) target=f16; %s = cast(%h) target=f32" + weigh_values));
  expect_unchanged(raise_attention,
                   of_qkv("%p = softmax(%qk) axis=3; %o = matmul(%p, %v); %r = concat(%o, %p) axis=3"));
  expect_unchanged(raise_attention, function_text("%x: f32[n, 4], weight %a: f32[4, 3], weight %b: f32[3, 2]",
                                                  "%s = matmul(%x, %a); %p = softmax(%s) axis=1; %r = matmul(%p, %b)"));
}

}  // namespace
}  // namespace onnxc::passes
