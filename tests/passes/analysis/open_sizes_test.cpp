#include "passes/analysis/open_sizes.h"

#include <gtest/gtest.h>

#include <cmath>

#include "compiler/ir/parse.h"
#include "compiler/ir/print.h"

namespace onnxc::passes {
namespace {

Dim tuned_for(std::string name, int64_t size) { return Dim::symbol(std::move(name), {0, largest_dimension}, size); }

TEST(OpenSizes, LeanAsAsked) {
  const Dim rows = tuned_for("batch", 2) * Dim::symbol("sequence");
  EXPECT_EQ(low_estimate(rows), 2);
  EXPECT_EQ(typical(rows), 2 * 128);
  EXPECT_EQ(high_estimate(rows), 128 * 128);
  EXPECT_EQ(high_estimate(tuned_for("side", 1000)), 1000);
  EXPECT_EQ(substitute(rows, at_typical_size), 2 * 128);
}

TEST(OpenSizes, StayWithinBounds) {
  EXPECT_EQ(typical(Dim::symbol("few", {0, 5})), 5);
  EXPECT_EQ(low_estimate(Dim::symbol("many", {40, 50})), 40);
  EXPECT_EQ(typical(floor_div(tuned_for("side", 8), 32)), 1);
  EXPECT_EQ(typical(0), 0);
  const Dim huge = tuned_for("huge", largest_dimension);
  EXPECT_TRUE(std::isfinite(typical(huge * huge * huge * huge)));
}

TEST(OpenSizes, SurviveTheText) {
  const std::string declarations = "symbol a typical 7\nsymbol b in [1, 9] typical 3\nsymbol c\n";
  const auto module = ir::parse(declarations + "func @main(%x: f32[a, b, c]) { return %x }");
  EXPECT_EQ(typical(module->entry->parameters()[0].type().element_count()), 7 * 3 * 128);
  EXPECT_TRUE(print(*module).starts_with(declarations));
}

}  // namespace
}  // namespace onnxc::passes
