#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "backends/gpu/gpu_backend.h"
#include "tests/common/rewrites.h"

namespace onnxc::backends::gpu {
namespace {

using namespace test;

AnyPass pass_named(const std::string& name) {
  const passes::Pipeline lowering = make_gpu_backend({.device = "opencl"})->lowering();
  return lowering.at(std::ranges::find(lowering, name, &passes::Pass::name) - lowering.begin()).run;
}

/// A concatenation of `count` rows that differ from each other.
std::string concat_of(int count) {
  std::string operands = "%x";
  for (int k = 1; k < count; ++k) operands += fmt::format(", f32[2, 1]{{{}, -{}}}", k, k);
  return function_text("%x: f32[2, 3]", "%r = concat(" + operands + ") axis=1");
}

TEST(SplitConcats, LeavesNoneWithMoreOperandsThanAKernelTakes) {
  for (const auto& [count, concats] : {std::pair(33, 3), {64, 3}, {32 * 32 + 2, 36}}) {
    const auto module = expect_same_outputs(pass_named("split-concats"), concat_of(count), exactly);
    EXPECT_EQ(count_nodes(*module, "concat"), concats);
    for (const auto& node : module->entry->nodes()) EXPECT_LE(node->operands().size(), 32);
  }
}

TEST(SplitConcats, LeavesOneThatFits) { expect_unchanged(pass_named("split-concats"), concat_of(32)); }

std::string reduction(const std::string& kind, const std::string& type, int rows, int length) {
  return function_text(fmt::format("%x: {}[{}, {}]", type, rows, length),
                       fmt::format("%r = compute(%x) shape=[{0}] element={{$0 < {0} | neg(reduce.{1}($32 < {2}, "
                                   "sub(load.{3}(0, [{2}*$0 + $32]), {3}{{5}})))}}",
                                   rows, kind, length, type));
}

// All terms are negative, so a maximum shows what fills the last piece.
TEST(SplitReductions, CutsALongOneWithFewResultsIntoPieces) {
  for (const auto& [kind, type] : {std::pair("sum", "f32"), {"max", "f32"}, {"sum", "i32"}}) {
    const auto module = expect_same_outputs(pass_named("split-reductions"), reduction(kind, type, 2, 32771));
    EXPECT_EQ(work_of(*module->entry), "compute compute");
    EXPECT_EQ(to_string(module->entry->results()[0].operand(0).shape()), "[2, 128]");
  }
}

TEST(SplitReductions, LeavesShortOnesManyResultsAndNarrowFloats) {
  expect_unchanged(pass_named("split-reductions"), reduction("sum", "f32", 2, 32767));
  expect_unchanged(pass_named("split-reductions"), reduction("sum", "f32", 90, 40000));
  expect_unchanged(pass_named("split-reductions"), reduction("sum", "f16", 2, 40000));
}

}  // namespace
}  // namespace onnxc::backends::gpu
