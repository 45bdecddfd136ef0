#include "passes/simplify/delay_dequantize.h"

#include <gtest/gtest.h>

#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;

const std::string parameters =
    "%q: u8[4, 6], %p: u8[4, 6], %one: f32[1, 1], %rows: f32[4, 1], %columns: f32[1, 6], %zero: u8[4, 1], "
    "%blocks: f32[4, 3], %x: f32[n]";
const std::string by_tensor = "%d = dequantize(%q, %one); ";
const std::string by_row = "%d = dequantize(%q, %one, %zero); ";
const std::string by_column = "%d = dequantize(%q, %columns); ";
const std::string by_block = "%d = dequantize(%q, %blocks) axis=1 block=2; ";

void expect_last(const std::string& body) {
  const auto module = expect_same_outputs(delay_dequantize, function_text(parameters, body), exactly);
  EXPECT_TRUE(dequantized_source(module->entry->results().front())) << body;
}

TEST(DelayDequantize, MovesTheScalesWithTheValues) {
  expect_rewrites(delay_dequantize, function_text(parameters, by_block + "%r = transpose(%d) order=[1, 0]"),
                  function_text(parameters,
                                "%t = transpose(%q) order=[1, 0]; %s = transpose(%blocks) order=[1, 0]; "
                                "%r = dequantize(%t, %s) block=2"),
                  exactly);
}

TEST(DelayDequantize, PassesViewsAtEveryGranularity) {
  for (const std::string& source : {by_tensor, by_row, by_column, by_block}) {
    for (const std::string view : {
             "%r = slice(%d) starts=[3, 2] steps=[-2, 1] shape=[2, 3]",
             "%r = broadcast(%d) shape=[n, 4, 6]",
             "%r = reshape(%d) shape=[2, 1, 2, 6, 1]",
             "%h = cast(%d) target=f16; %t = transpose(%h) order=[1, 0]; %r = reshape(%t) shape=[6, 2, 2]",
             "%r = concat(%d, %d) axis=0",
         }) {
      expect_last(source + view);
    }
  }
}

TEST(DelayDequantize, MakesBlocksOfGroupsThatAreJoined) { expect_last(by_row + "%r = reshape(%d) shape=[24]"); }

TEST(DelayDequantize, JoinsPartsWhoseScalesDiffer) {
  expect_last(by_tensor + "%e = dequantize(%p, %rows); %r = concat(%d, %e) axis=1");
  expect_last("%c = center(%q, %zero); %e = center(%p, u8[1, 1]{7}); %r = concat(%c, %e) axis=0");
}

TEST(DelayDequantize, DropsParametersThatSayNothing) {
  expect_rewrites(delay_dequantize, function_text(parameters, "%r = dequantize(%q, f32[1, 6]{2}, u8[4, 1]{0})"),
                  function_text(parameters, "%s = reshape(f32{2}) shape=[1, 1]; %r = dequantize(%q, %s)"), exactly);
}

TEST(DelayDequantize, LeavesViewsThatCutAcrossTheScales) {
  for (const std::string& body : {
           by_column + "%r = reshape(%d) shape=[6, 4]",
           by_column + "%r = reshape(%d) shape=[24]",
           by_block + "%r = slice(%d) starts=[0, 1] steps=[1, 1] shape=[4, 4]",
           by_block + "%r = concat(%d, %d) axis=1",
           by_row + "%e = dequantize(%p, %one); %r = concat(%d, %e) axis=0",
           std::string("%c = center(%q, %zero); %r = reshape(%c) shape=[24]"),
       }) {
    expect_unchanged(delay_dequantize, function_text(parameters, body));
  }
}

}  // namespace
}  // namespace onnxc::passes
