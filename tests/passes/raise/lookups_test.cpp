#include <gtest/gtest.h>

#include "passes/raise/lookups.h"
#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;

const std::string table = "f32[3, 2]{1, 2, 3, 4, 5, 6}";

/// The places run from -1 to 3, so some rows are all zeros.
std::string product_of(const std::string& rows, const std::string& matrix = table) {
  return function_text("%x: i32[n, 1]",
                       "%p = mul(%x, i32{0}); %s = reshape(%p) shape=[n, 1, 1]; "
                       "%i = add(%s, i32[1, 5, 1]{-1, 0, 1, 2, 3}); " +
                           rows + "; %r = matmul(%h, " + matrix + ")");
}

std::string compared_with(const std::string& range) {
  return "%e = equal(%i, " + range + "); %h = cast(%e) target=f32";
}

TEST(RaiseLookups, TakesAComparisonWithARange) {
  const auto module = expect_same_outputs(raise_lookups, product_of(compared_with("i32[1, 1, 3]{0, 1, 2}")), exactly);
  EXPECT_EQ(count_nodes(*module, "matmul"), 0);
  EXPECT_EQ(count_nodes(*module, "gather"), 1);
}

std::string formula_with(const std::string& on) {
  return "%h = compute(%i) shape=[n, 5, 3] element={$0 < n, $1 < 5, $2 < 3 | "
         "select(equal(cast.i64(load.i32(0, [5*$0 + $1])), [$2]), f32{" +
         on + "}, f32{0})}";
}

TEST(RaiseLookups, TakesTheFormulaOfOneHot) {
  EXPECT_EQ(count_nodes(*expect_same_outputs(raise_lookups, product_of(formula_with("1")), exactly), "matmul"), 0);
}

TEST(RaiseLookups, LeavesOtherRowsAndInfinities) {
  expect_unchanged(raise_lookups, product_of(compared_with("i32[1, 1, 3]{0, 1, 1}")));
  expect_unchanged(raise_lookups, product_of(formula_with("2")));
  expect_unchanged(raise_lookups, product_of(compared_with("i32[1, 1, 3]{0, 1, 2}"), "f32[3, 2]{1, 2, inf, 4, 5, 6}"));
}

}  // namespace
}  // namespace onnxc::passes
