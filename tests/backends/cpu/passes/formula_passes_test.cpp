#include <gtest/gtest.h>

#include "backends/cpu/passes/join_columns.h"
#include "backends/cpu/passes/keep_channels_first.h"
#include "backends/cpu/passes/split_reductions.h"
#include "compiler/ir/parse.h"
#include "compiler/ir/print.h"
#include "passes/lower/to_formulas.h"
#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;

AnyPass on_default_target(bool (*pass)(ir::Function&, const TargetFacts&)) {
  return [pass](ir::Function& function) { return pass(function, {}); };
}

std::string as_formulas(std::string_view parameters, const std::string& body) {
  const auto module = ir::parse(function_text(parameters, body));
  to_formulas(*module->entry);
  return print(*module);
}

/// The shapes of the kernels that are left after the pass, which must keep the results.
std::string kernels_after(bool (*pass)(ir::Function&, const TargetFacts&), const std::string& text) {
  const auto module = expect_same_outputs(on_default_target(pass), text, {1e-4, 1e-3});
  std::string shapes;
  for (const auto& node : module->entry->nodes()) {
    if (node->as<ir::Compute>() != nullptr) shapes += to_string(node->result().shape());
  }
  return shapes;
}

std::string depthwise(const std::string& input, int channels) {
  return "conv(" + input + ", %w) strides=[1, 1] dilations=[1, 1] pads_before=[1, 1] pads_after=[1, 1] groups=" +
         std::to_string(channels);
}
const std::string dense = " strides=[1, 1] dilations=[1, 1] pads_before=[0, 0] pads_after=[0, 0]";

TEST(KeepChannelsFirst, MakesAFormulaOfALoneDepthwiseConvolution) {
  EXPECT_EQ(kernels_after(keep_channels_first,
                          function_text("%x: f32[1, 8, 5, 9], %w: f32[8, 1, 3, 3]", "%r = " + depthwise("%x", 8))),
            "[1, 8, 5, 9]");
}

TEST(KeepChannelsFirst, FiltersAFewChannelsBeforeADenseConvolution) {
  EXPECT_EQ(
      kernels_after(keep_channels_first, function_text("%x: f32[1, 3, 5, 9], %w: f32[3, 1, 3, 3], %v: f32[8, 3, 1, 1]",
                                                       "%d = " + depthwise("%x", 3) + "; %r = conv(%d, %v)" + dense)),
      "[1, 3, 5, 9]");
}

TEST(KeepChannelsFirst, LeavesNeighboursOfChannelsLastAndShortRows) {
  const AnyPass pass = on_default_target(keep_channels_first);
  const std::string parameters = "%x: f32[1, 8, 8, 8], %w: f32[8, 1, 3, 3], %v: f32[8, 8, 1, 1]";
  expect_unchanged(
      pass, function_text(parameters, "%c = conv(%x, %v)" + dense + "; %e = exp(%c); %r = " + depthwise("%e", 8)));
  expect_unchanged(pass, function_text(parameters, "%d = " + depthwise("%x", 8) + "; %r = conv(%d, %v)" + dense));
  expect_unchanged(pass,
                   function_text(parameters, "%t = transpose(%x) order=[0, 3, 1, 2]; %r = " + depthwise("%t", 8)));
  expect_unchanged(pass, function_text("%x: f32[1, 8, 5, 3], %w: f32[8, 1, 3, 3]", "%r = " + depthwise("%x", 8)));
}

TEST(JoinColumns, MakesOneKernelOfASoftmaxOverChannels) {
  EXPECT_EQ(kernels_after(join_columns, as_formulas("%x: f32[2, 5, 4, 6]", "%r = softmax(%x) axis=1")), "[2, 5, 4, 6]");
}

TEST(JoinColumns, LeavesLongColumnsAndFewOfThem) {
  expect_unchanged(on_default_target(join_columns), as_formulas("%x: f32[5000, 16]", "%r = softmax(%x) axis=0"));
  expect_unchanged(on_default_target(join_columns), as_formulas("%x: f32[50, 2]", "%r = softmax(%x) axis=0"));
}

TEST(SplitReductions, CutsASumOfEverythingAndOneOfColumns) {
  EXPECT_EQ(kernels_after(split_reductions, as_formulas("%x: f32[200, 200]", "%r = reduce(%x) axes=[0, 1]")),
            "[1, 5][1]");
  EXPECT_EQ(kernels_after(split_reductions, as_formulas("%x: f32[130, 300]", "%r = reduce(%x) axes=[0]")),
            "[5, 300][300]");
}

TEST(SplitReductions, StoresThePowersOfALongSoftmax) {
  EXPECT_EQ(kernels_after(split_reductions, as_formulas("%x: f32[1, 40000]", "%r = softmax(%x) axis=1")),
            "[1, 5][1][40000][1, 5][1][40000]");
}

TEST(SplitReductions, LeavesManyRowsShortSumsAndProducts) {
  const AnyPass pass = on_default_target(split_reductions);
  expect_unchanged(pass, as_formulas("%x: f32[64, 40000]", "%r = reduce(%x) axes=[1]"));
  expect_unchanged(pass, as_formulas("%x: f32[8, 40000]", "%r = softmax(%x) axis=1"));
  expect_unchanged(pass, as_formulas("%x: f32[49, 2048]", "%r = reduce(%x) axes=[0]"));
  expect_unchanged(pass, as_formulas("%x: i32[4, 5000], %y: i32[5000, 40]", "%r = matmul(%x, %y)"));
}

}  // namespace
}  // namespace onnxc::passes
