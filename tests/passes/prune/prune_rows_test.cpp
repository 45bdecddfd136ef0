#include <gtest/gtest.h>

#include "passes/prune/prune_rows.h"
#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;

/// The shapes of the results of the `Op` nodes in the entry function.
template <class Op>
std::string shapes_of(const ir::Module& module) {
  std::string shapes;
  for (const auto& node : module.entry->nodes()) {
    if (node->as<Op>() != nullptr) shapes += to_string(node->result().shape());
  }
  return shapes;
}

std::string after_product(const std::string& rest) {
  return function_text("%x: f32[2, 64, 4], %w: f32[4, 6], %i: i64[2]", "%p = matmul(%x, %w); " + rest);
}

const std::string first_rows = "starts=[0, 0, 0] steps=[1, 1, 1] shape=[2, 1, 6]";

TEST(PruneRows, MovesASliceThroughRowWiseWork) {
  expect_rewrites(prune_rows, after_product("%n = normalize(%p) first_axis=2; %r = slice(%n) " + first_rows),
                  function_text("%x: f32[2, 64, 4], %w: f32[4, 6], %i: i64[2]",
                                "%s = slice(%x) starts=[0, 0, 0] steps=[1, 1, 1] shape=[2, 1, 4]; "
                                "%p = matmul(%s, %w); %r = normalize(%p) first_axis=2"));
}

TEST(PruneRows, MovesEveryKindOfSelection) {
  for (const auto& [rest, shape] : std::vector<std::pair<std::string, std::string>>{
           {"%r = gather(%p, i64{-1}) axis=1", "[2, 1, 6]"},
           {"%r = gather(%p, %i) axis=1", "[2, 2, 6]"},
           {"%r = slice(%p) starts=[0, 63, 1] steps=[1, -8, 2] shape=[2, 5, 2]", "[2, 5, 6]"},
           {"%f = reshape(%p) shape=[128, 6]; %j = mul(%i, i64{-40}); %r = gather(%f, %j)", "[1, 2, 6]"},
           {"%r = compute(%p, %i) shape=[2, 6] element={$0 < 2, $1 < 6 | "
            "load.f32(0, add(mul(load.i64(1, [$0]), [6]), [384*$0 + $1]))}",
            "[1, 2, 6]"},
           {"%h = reshape(%p) shape=[2, 64, 3, 2]; %t = transpose(%h) order=[0, 2, 3, 1]; "
            "%r = gather(%t, i64{5}) axis=3",
            "[2, 1, 6]"},
       }) {
    EXPECT_EQ(shapes_of<ir::MatMul>(*expect_same_outputs(prune_rows, after_product(rest))), shape) << rest;
  }
}

TEST(PruneRows, StopsWhereRowsMixOrAreReadElsewhere) {
  for (const std::string mixing : {"softmax(%p) axis=1", "normalize(%p) first_axis=1", "scan(%p) axis=1"})
    expect_unchanged(prune_rows, after_product("%n = " + mixing + "; %r = slice(%n) " + first_rows));
  expect_unchanged(prune_rows, after_product("%m = reduce(%p) kind=max axes=[0, 1, 2]; %n = div(%p, %m); "
                                             "%r = slice(%n) " +
                                             first_rows));
  expect_unchanged(prune_rows, after_product("%f = reshape(%p) shape=[2, 96, 4]; %r = gather(%f, i64{5}) axis=1"));
  expect_unchanged(prune_rows, after_product("%r = slice(%p) starts=[0, 1, 0] steps=[1, 1, 1] shape=[2, 63, 6]"));
}

std::string stack_of(const std::string& layer) {
  return "func @layer(%x: f32[2, n, 4], %w: f32[4, 4]) {\n" + layer + R"(
            return %r }
          func @main(%x: f32[2, n, 4], %w: f32[4, 4]) {
            %a = call(%x, %w) callee=@layer
            %b = call(%a, %w) callee=@layer
            %c = call(%b, %w) callee=@layer
            %r = gather(%c, i64{-1}) axis=1
            return %r })";
}

TEST(PruneRows, InlinesOnlyTheLastLayerAndLeavesItOneQuery) {
  const auto module =
      expect_same_outputs(prune_rows, stack_of("%q = matmul(%x, %w)\n%a = attention(%q, %x, %x)\n%r = matmul(%a, %w)"));
  EXPECT_EQ(count_nodes(*module, "call"), 2);
  EXPECT_EQ(shapes_of<ir::Attention>(*module), "[2, 1, 4]");
  EXPECT_EQ(shapes_of<ir::MatMul>(*module), "[2, 1, 4][2, 1, 4]");
}

TEST(PruneRows, KeepsOneFunctionForBlocksThatAreWhollyRowWise) {
  const auto module = expect_same_outputs(prune_rows, stack_of("%p = matmul(%x, %w)\n%r = add(%p, %x)"));
  EXPECT_EQ(shapes_of<ir::Call>(*module), "[2, 1, 4][2, 1, 4][2, 1, 4]");
  EXPECT_EQ(count_nodes(*module, "matmul"), 1);
}

}  // namespace
}  // namespace onnxc::passes
