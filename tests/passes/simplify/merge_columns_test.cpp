#include "passes/simplify/merge_columns.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

/// Joins `count` columns of %x in an order of their own, each scaled and mapped by one of `maps` in turn, and then
/// `more`.
std::string columns(int count, const std::vector<std::string>& maps, const std::string& more = "") {
  std::string body;
  std::string parts;
  for (int k = 0; k < count; ++k) {
    body += fmt::format(
        "%s{0} = slice(%x) starts=[0, {1}] steps=[1, 1] shape=[n, 1]\n%f{0} = reshape(%s{0}) shape=[n]\n"
        "%m{0} = mul(%f{0}, f32{{{0}.5}})\n%a{0} = {2}(%m{0})\n%c{0} = reshape(%a{0}) shape=[n, 1]\n",
        k, 7 * k % 20, maps[k % maps.size()]);
    parts += fmt::format("{}%c{}", k == 0 ? "" : ", ", k);
  }
  return test::function_text("%x: f32[n, 20]", body + "%r = concat(" + parts + more + ") axis=1");
}

TEST(MergeColumns, DoesTheSameStepsOnce) {
  const auto module = test::expect_same_outputs(merge_columns, columns(12, {"tanh"}, ", %x"));
  EXPECT_EQ(test::work_of(*module->entry), "gather map map concat");
}

TEST(MergeColumns, PutsGroupsThatAlternateBackInOrder) {
  const auto module = test::expect_same_outputs(merge_columns, columns(20, {"tanh", "abs"}));
  EXPECT_EQ(test::work_of(*module->entry), "gather map map gather map map concat gather");
}

TEST(MergeColumns, LeavesFewColumnsAndThoseAmongWideParts) {
  test::expect_unchanged(merge_columns, columns(12, {"tanh", "abs", "neg"}));
  test::expect_unchanged(merge_columns, columns(16, {"tanh", "abs"}, ", %x"));
}

}  // namespace
}  // namespace onnxc::passes
