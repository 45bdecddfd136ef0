#include <gtest/gtest.h>

#include "compiler/ir/parse.h"
#include "passes/analysis/interior.h"
#include "passes/analysis/load_indices.h"
#include "passes/analysis/loop_nest.h"

namespace onnxc::passes {
namespace {

TEST(SimplestLoops, MergesAndSplitsAxes) {
  const auto loops = [](const std::string& attributes) {
    const auto module = ir::parse("func @main(%x: f32[n, 24]) { %y = compute(%x) " + attributes + "\nreturn %y }");
    return to_string(simplest_loops(*module->entry->results()[0].as<ir::Compute>()).shape);
  };
  EXPECT_EQ(loops("shape=[n, 1, 24] element={$0 < n, $2 < 24 | load.f32(0, [24*$0 + $2])}"), "[24*n]");
  EXPECT_EQ(loops("shape=[n, 24] element={$0 < n, $1 < 24 | load.f32(0, [8*n*($1/8) + 8*$0 + $1%8])}"), "[n, 3, 8]");
  EXPECT_EQ(loops("shape=[n, 24] element={$1 < 24 | load.f32(0, [$1])}"), "[n, 24]");
}

TEST(Interior, DropsTheTestsOfAWindowAndTheClampsOfAnIndex) {
  using ir::Expr;
  const Dim width = Dim::symbol("w");
  const auto [row, column] = std::pair(Dim::index(0, 9), Dim::index(1, width));
  const auto load = [](const Dim& position) { return Expr::load(0, ElementType::f32, position); };
  const auto window = [&](bool guarded) {
    return Expr::reduce(ir::ReduceKind::sum, 5, [&](const Dim& tap) {
      const Expr value = load((row - 1) * width + column + tap - 2);
      const Expr exists = ir::in_bounds(row - 1, 9) && ir::in_bounds(column + tap - 2, width);
      return guarded ? select(exists, value, Expr::constant(ElementType::f32, 0)) : value;
    });
  };
  const Interior windows = find_interior(window(true), 1);
  EXPECT_EQ(windows.element, window(false));
  EXPECT_EQ(windows.begins, Shape{2});
  EXPECT_EQ(windows.ends, Shape{width - 2});
  EXPECT_EQ(windows.slacks, Shape{row - 1});

  const Interior clamped = find_interior(load(min(max(column - 3, 0), width - 5)), 1);
  EXPECT_EQ(clamped.element, load(column - 3));
  EXPECT_EQ(clamped.begins, Shape{3});
  EXPECT_EQ(clamped.ends, Shape{width - 1});

  EXPECT_FALSE(find_interior(load(mod(column, 4)), 1).is_bounded());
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
