#include <gtest/gtest.h>

#include "passes/simplify/merge_products.h"
#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;

/// Two projections of %x, of which the second has the weights %v, and goes on as `second` says.
std::string projections(const std::string& weights, const std::string& second) {
  return "func @main(%x: f32[n, 3], %y: f32[3, 4]) {\n%w = f32[3, 2]{1, 2, 3, 4, 5, 6}\n%p = matmul(%x, %w)\n"
         "%b = add(%p, f32[2]{7, 8})\n%q = reshape(%b) shape=[n, 2, 1]\n" +
         weights + "\n%s = matmul(%x, %v)\n" + second + "\nreturn %q, %k }";
}

const std::string later_weights = "%v = transpose(f32[4, 3]{1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 1}) order=[1, 0]";
const std::string into_heads = "%k = reshape(%s) shape=[n, 2, 2]";

TEST(MergeProducts, JoinsProjectionsThatAreSplitIntoHeads) {
  const auto merged = expect_same_outputs(merge_products, projections(later_weights, into_heads));
  EXPECT_EQ(count_nodes(*merged, "matmul"), 1);
}

TEST(MergeProducts, LeavesActivationsRunTimeOperandsAndWeightsStoredOtherwise) {
  expect_unchanged(merge_products, projections(later_weights, "%t = tanh(%s)\n%k = reshape(%t) shape=[n, 2, 2]"));
  expect_unchanged(merge_products, projections("%v = neg(%y)", into_heads));
  expect_unchanged(merge_products, projections("%v = cast(i8[3, 4]{3}) target=f32", into_heads));
}

}  // namespace
}  // namespace onnxc::passes
