#include "backends/cpu/passes/pair_products.h"

#include <gtest/gtest.h>

#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;

const std::string head =
    "func @main(%x: f32[8, 5], %y: f32[8, 5], %p: f32[1, 5, 8], %q: f32[1, 5, 8], %half: f16[1, 5, 8], "
    "%b: f32[8], %c: f32[8]) {\n";

/// A gated layer with a bias on each product. The second one reads the gate at `position`.
std::string gated(const std::string& gate_operands, const std::string& position = "8*$0 + $1") {
  return head + "%gate = packed_matmul(" + gate_operands +
         ", %b) columns=8 epilogue={$1 < 8 | sigmoid(add(accumulator, load.f32(2, [$1])))}\n"
         "%r = packed_matmul(%x, %q, %c, %gate) columns=8 epilogue={$0 < 8, $1 < 8 | "
         "mul(add(accumulator, load.f32(2, [$1])), load.f32(3, [" +
         position + "]))}\n";
}

TEST(PairProducts, JoinsTheGateAndTheUpProjectionWithTheirBiases) {
  expect_rewrites(pair_products, gated("%x, %p") + "return %r }",
                  head +
                      "%r = packed_matmul(%x, %q, %p, %b, %c) columns=8 paired=true epilogue={$1 < 8 | "
                      "mul(add(accumulator, load.f32(4, [$1])), sigmoid(add(second_accumulator, load.f32(3, [$1]))))}\n"
                      "return %r }");
}

TEST(PairProducts, JoinsOnlyTwoOfThree) {
  const std::string third =
      "%s = packed_matmul(%x, %p, %r) columns=8 "
      "epilogue={$0 < 8, $1 < 8 | sub(accumulator, load.f32(2, [8*$0 + $1]))}\nreturn %s }";
  EXPECT_EQ(work_of(*expect_same_outputs(pair_products, gated("%x, %p") + third)->entry),
            "packed_matmul packed_matmul");
}

TEST(PairProducts, LeavesAGateThatIsNeededElsewhereOrReadOutOfStep) {
  expect_unchanged(pair_products, gated("%x, %p") + "return %r, %gate }");
  expect_unchanged(pair_products, gated("%x, %p", "8*$1 + $0") + "return %r }");
}

TEST(PairProducts, LeavesAnotherInputAndWeightsStoredOtherwise) {
  expect_unchanged(pair_products, gated("%y, %p") + "return %r }");
  expect_unchanged(pair_products, gated("%x, %half") + "return %r }");
}

}  // namespace
}  // namespace onnxc::passes
