#include <gtest/gtest.h>

#include "compiler/ir/parse.h"
#include "passes/analysis/load_indices.h"
#include "passes/lower/split_weights.h"
#include "passes/raise/padding.h"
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

std::string padded_conv(const std::string& fill, const std::string& position = "n*$1 + $2 - 1") {
  return function_text("%x: f32[1, 2, n], %w: f32[3, 2, 2]",
                       "%p = compute(%x) shape=[1, 2, n + 3] element={$1 < 2, $2 < n + 3 | select(bit_and("
                       "less_equal([0], [$2 - 1]), less([$2 - 1], [n])), load.f32(0, [" +
                           position + "]), f32{" + fill +
                           "})}; %r = conv(%p, %w) strides=[2] dilations=[1] pads_before=[1] pads_after=[0] groups=1");
}

TEST(RaisePadding, AddsZerosToThoseOfTheConvolution) {
  expect_rewrites(raise_padding, padded_conv("0"),
                  function_text("%x: f32[1, 2, n], %w: f32[3, 2, 2]",
                                "%r = conv(%x, %w) strides=[2] dilations=[1] pads_before=[2] pads_after=[2] groups=1"));
}

TEST(RaisePadding, LeavesOtherFillsAndOtherReads) {
  expect_unchanged(raise_padding, padded_conv("1"));
  expect_unchanged(raise_padding, padded_conv("0", "$2 - 1"));
}

TEST(SplitWeights, TakesProductsAndNormsOfWeightsAlone) {
  const auto split = [](const std::string& left) {
    return expect_same_outputs(
        split_weights,
        function_text("%x: f32[2, 3]", "%n = normalize(" + left +
                                           ") first_axis=1 epsilon=0.01; "
                                           "%p = matmul(%n, f32[3, 3]{1, 0, 2, 5, 1, 0, 0, 3, 1}); %r = add(%x, %p)"));
  };
  EXPECT_EQ(split("f32[2, 3]{1, 2, 4, 8, 3, 0}")->entry->nodes().size(), 1);
  EXPECT_TRUE(split("%x")->initializer->results().empty());
}

TEST(RewriteLoads, UsesOnlyWhatGuardsEveryUseOfALoad) {
  using ir::Expr;
  for (const Dim& width : {Dim(7), Dim::symbol("w") * 2 + 1}) {
    // The indices of the load in a window, which may also be read without its guard.
    const auto indices = [&](bool also_bare) {
      const Expr window = Expr::reduce(ir::ReduceKind::sum, 3, [&](const Dim& tap) {
        const Dim column = Dim::index(1, width) + tap - 1;
        const Expr load = Expr::load(0, ElementType::f32, Dim::index(0, 5) * width + column);
        const Expr guarded = select(ir::in_bounds(column, width), load, Expr::constant(ElementType::f32, 0));
        return also_bare ? guarded + load : guarded;
      });
      std::vector<Dim> found;
      const LoadRule note = [&](const Expr& load, const IndicesIn& indices_in) {
        found = indices_in({5, width});
        return load;
      };
      EXPECT_EQ(rewrite_loads(window, note), window);
      return found;
    };
    EXPECT_EQ(indices(false).front(), Dim::index(0, 5));
    EXPECT_NE(indices(true).front(), Dim::index(0, 5));
  }
}

}  // namespace
}  // namespace onnxc::passes
