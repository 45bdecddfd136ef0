#include "backends/cpu/passes/absorb_views.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;

const std::string head = "func @main(%x: f32[64, 80], %y: f32[64, 80], %p: f32[1, 64, 8]) {\n";
const std::string product = "%r = packed_matmul(%v, %p) columns=8 epilogue={accumulator}\n";

/// The start of a function in which %v is `element` over [rows, 64].
std::string left(const std::string& operands, const std::string& element, int rows = 16) {
  return head + fmt::format("%v = compute({0}) shape=[{1}, 64] element={{$0 < {1}, $1 < 64 | {2}}}\n", operands, rows,
                            element);
}

const std::string sliced = "load.f32(0, [80*$0 + $1 + 5])";

/// A concatenation of `first` columns of one operand and the rest of another.
std::string joined(int first) {
  return fmt::format("select(less([$1], [{0}]), load.f32(0, [80*$0 + $1]), load.f32(1, [80*$0 + $1 - {0}]))", first);
}

std::string work_after(const std::string& text) { return work_of(*expect_same_outputs(absorb_views, text)->entry); }

TEST(AbsorbViews, ReadsASliceWhereItLies) {
  expect_rewrites(absorb_views, left("%x", sliced) + product + "return %r }",
                  head + "%r = packed_matmul(%x, %p) columns=8 epilogue={accumulator} left_shape=[16, 64] " +
                      "left={$0 < 16, $1 < 64 | " + sliced + "}\nreturn %r }");
}

TEST(AbsorbViews, ReadsAConcatenationForAllItsProductsAndKeepsTheirEpilogues) {
  EXPECT_EQ(
      work_after(left("%y, %x", joined(32)) + product +
                 "%s = packed_matmul(%v, %p, %x) columns=8 epilogue={$1 < 8 | add(accumulator, load.f32(2, [$1]))}\n"
                 "return %r, %s }"),
      "packed_matmul packed_matmul");
}

TEST(AbsorbViews, ReadsAnEnlargedImage) {
  EXPECT_EQ(work_after(function_text(
                "%x: f32[1, 2, 3, 32], %p: f32[1, 1, 128, 8]",
                "%v = compute(%x) shape=[1, 4, 6, 32] element={$1 < 4, $2 < 6, $3 < 32 | "
                "load.f32(0, [96*($1/2) + 32*($2/2) + $3])}; %r = packed_conv(%v, %p) kernel=[2, 2] strides=[1, 1] "
                "dilations=[1, 1] pads_before=[1, 0] pads_after=[0, 1] channels=8 epilogue={accumulator}")),
            "packed_conv");
}

TEST(AbsorbViews, LeavesWhatIsNoView) {
  expect_unchanged(absorb_views, left("%x", "neg(" + sliced + ")") + product + "return %r }");
  expect_unchanged(absorb_views, left("%x", "load.f32(0, [80*$1 + $0])") + product + "return %r }");
}

TEST(AbsorbViews, LeavesShortRunsAndFewRowsInPieces) {
  expect_unchanged(absorb_views, left("%x, %y", joined(16)) + product + "return %r }");
  expect_unchanged(absorb_views, left("%x, %y", joined(32), 15) + product + "return %r }");
}

TEST(AbsorbViews, LeavesAViewThatIsStoredAnyway) {
  expect_unchanged(absorb_views, left("%x", sliced) + product + "return %r, %v }");
  expect_unchanged(absorb_views, left("%x", sliced) +
                                     "%r = packed_matmul(%v, %p) columns=8 epilogue={$0 < 16, $1 < 8 | "
                                     "add(accumulator, load.f32(0, [64*$0 + $1]))}\nreturn %r }");
}

}  // namespace
}  // namespace onnxc::passes
