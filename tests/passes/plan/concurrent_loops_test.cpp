#include "passes/plan/concurrent_loops.h"

#include <gtest/gtest.h>

#include "compiler/ir/parse.h"
#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

std::string two_loops(const std::string& start_of_second) {
  std::string text;
  for (const std::string name : {"first", "second"})
    text += "func @" + name + "(%i: i64, %v: f32[2]) {\n%next = tanh(%v)\nreturn bool{1}, %next }\n";
  return text + R"(
    func @main(%x: f32[2]) {
      %a = loop(i64{3}, bool{1}, %x) body=@first carried=1 trips=3
      %after = softmax(%a)
      %start = neg()" +
         start_of_second + R"()
      %b = loop(i64{3}, bool{1}, %start) body=@second carried=1 trips=3
      return %after, %b })";
}

TEST(AdjoinLoops, MovesOtherNodesOutOfTheWay) {
  const auto module = ir::parse(two_loops("%x"));
  EXPECT_TRUE(adjoin_loops(*module->entry));
  EXPECT_EQ(test::work_of(*module->entry), "map loop loop softmax");
  EXPECT_EQ(concurrent_loops_at(*module->entry, module->entry->nodes().size() - 3), 2);
}

TEST(AdjoinLoops, LeavesALoopThatNeedsTheOther) { test::expect_unchanged(adjoin_loops, two_loops("%after")); }

}  // namespace
}  // namespace onnxc::passes
