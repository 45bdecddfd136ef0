#include <fmt/core.h>
#include <gtest/gtest.h>

#include "backends/cpu/passes/absorb_formulas.h"
#include "backends/cpu/passes/choose_algorithms.h"
#include "compiler/ir/parse.h"
#include "passes/lower/expand_algorithms.h"
#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;

int count_after(const AnyPass& pass, std::string_view parameters, const std::string& body, std::string_view name) {
  return count_nodes(*expect_same_outputs(pass, function_text(parameters, body)), name);
}

TEST(ExpandAlgorithms, SpellsOutEachForm) {
  EXPECT_EQ(count_after(expand_algorithms, "%x: i32[3, 9, 2]", "%r = top_k(%x) axis=1 count=4 descending=true", "sort"),
            1);
  EXPECT_EQ(count_after(expand_algorithms, "%x: i32[9, n]", "%r = arg_reduce(%x) kind=min last=true", "reduce"), 2);
  EXPECT_EQ(count_after(expand_algorithms, "%x: f32[2]", "%r = true_positions(bool[4]{0, 1, 1, 0}) count=2", "scan"),
            1);
  for (const std::string form : {"", " inverse=true", " onesided=true", " inverse=true onesided=true"}) {
    EXPECT_EQ(count_after(expand_algorithms, "%x: f32[2, 5, 2]", "%r = fourier(%x) length=6" + form, "reduce"), 1);
    EXPECT_EQ(count_after(expand_algorithms, "%x: f32[1, 70, 1]", "%r = fourier(%x) length=65" + form, "matmul"), 1);
  }
  expect_unchanged(expand_algorithms, function_text("%x: f32[5]", "%r = sort(%x)"));
}

TEST(ChooseAlgorithms, SpellsOutOnlyWhatIsShort) {
  EXPECT_EQ(count_after(choose_algorithms, "%x: f32[2, 8, 1]", "%r = fourier(%x) length=8", "matmul"), 1);
  EXPECT_EQ(count_after(choose_algorithms, "%x: f32[n, 8, 1]", "%r = fourier(%x) length=8", "matmul"), 1);
  EXPECT_EQ(count_after(choose_algorithms, "%x: f32[2, n, 1]", "%r = fourier(%x) length=n", "if"), 1);
  EXPECT_EQ(count_after(choose_algorithms, "%x: f32[n, 3]", "%r = arg_reduce(%x) axis=1", "arg_reduce"), 0);
  expect_unchanged(choose_algorithms, function_text("%x: f32[2, 8, 1]", "%r = fourier(%x) length=64"));
  expect_unchanged(choose_algorithms, function_text("%x: f32[3, n]", "%r = arg_reduce(%x)"));
}

TEST(ChooseAlgorithms, MovesTheAxisOfALargeTopKToTheEnd) {
  EXPECT_EQ(count_after(choose_algorithms, "%x: f32[12, 20]", "%r = top_k(%x) count=9", "transpose"), 2);
  EXPECT_EQ(count_after(choose_algorithms, "%x: f32[12, 2]", "%r = top_k(%x) count=3", "transpose"), 2);
  expect_unchanged(choose_algorithms, function_text("%x: f32[12, 20]", "%r = top_k(%x) count=3"));
  expect_unchanged(choose_algorithms, function_text("%x: f32[12, 20]", "%r = top_k(%x) axis=1 count=9"));
}

TEST(ChooseAlgorithms, RemarksOnALargePrimeFactor) {
  const auto module = ir::parse(function_text("%x: f32[2, 8, 1]", R"(%r = fourier(%x) length=68 from "dft")"));
  EXPECT_FALSE(choose_algorithms(*module->entry));
  ASSERT_EQ(module->remarks.size(), 1);
  EXPECT_NE(module->remarks[0].message.find("68 has a prime factor above 13"), std::string::npos);
}

std::string frames(std::string_view position) {
  return fmt::format(
      "%s = compute(%x) shape=[3, 8, 1] element={{$0 < 3, $1 < 8 | load.f32(0, [{}])}}; "
      "%r = fourier(%s) length=8",
      position);
}

TEST(AbsorbFormulas, ReadsFramesButNotATransposition) {
  expect_rewrites(absorb_formulas, function_text("%x: f32[24]", frames("4*$0 + $1")),
                  function_text("%x: f32[24]",
                                "%r = fft(%x) length=8 shape=[3, 8, 1] "
                                "signal={$0 < 3, $1 < 8 | load.f32(0, [4*$0 + $1])}"));
  expect_unchanged(absorb_formulas, function_text("%x: f32[24]", frames("$0 + 3*$1")));
}

TEST(AbsorbFormulas, TakesUpdatesUnlessTheyReadTheData) {
  const auto scattering = [](std::string_view source) {
    return fmt::format(
        "%p = compute(%i) shape=[2, 4] element={{$0 < 2, $1 < 4 | add(load.i64(0, [$0]), [$1])}}; "
        "%u = compute({}) shape=[8] element={{$0 < 8 | neg(load.f32(0, [$0]))}}; "
        "%v = reshape(%u) shape=[2, 4]; %r = scatter(%x, %p, %v) combine=sum",
        source);
  };
  const std::string parameters = "%x: f32[8], %y: f32[8], %i: i64[2]";
  EXPECT_EQ(count_after(absorb_formulas, parameters, scattering("%y"), "compute"), 0);
  EXPECT_EQ(count_after(absorb_formulas, parameters, scattering("%x"), "compute"), 1);
  expect_unchanged(absorb_formulas, function_text(parameters, "%r = scatter(%x, %i, f32[2]{1, 2})"));
}

}  // namespace
}  // namespace onnxc::passes
