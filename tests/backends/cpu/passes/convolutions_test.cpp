#include <gtest/gtest.h>

#include "backends/cpu/passes/merge_groups.h"
#include "backends/cpu/passes/winograd.h"
#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;

const std::string same_size = " strides=[1, 1] dilations=[1, 1] pads_before=[1, 1] pads_after=[1, 1] groups=";

bool winograd(ir::Function& function) { return use_winograd(function, {}); }

std::string conv_of(const std::string& parameters, const std::string& window = same_size + "1") {
  return "func @main(" + parameters + ") { %y = conv(%x, %w)" + window + "\nreturn %y }";
}

TEST(Winograd, TakesSizesThatEndInsideATile) {
  const std::string parameters = "%x: f32[1, 48, 15, 14], weight %w: f32[56, 48, 3, 3]";
  for (const std::string& window :
       {same_size + "1",
        std::string(" strides=[1, 1] dilations=[1, 1] pads_before=[2, 0] pads_after=[1, 3] groups=1")}) {
    EXPECT_EQ(count_nodes(*expect_same_outputs(winograd, conv_of(parameters, window), {1e-4, 2e-4}), "conv"), 0);
  }
}

TEST(Winograd, LeavesWhatWouldNotGain) {
  expect_unchanged(winograd, conv_of("%x: f32[1, 64, 16, 16], %w: f32[64, 64, 3, 3]"));
  expect_unchanged(winograd, conv_of("%x: f32[1, 8, 16, 16], weight %w: f32[8, 8, 3, 3]"));
  expect_unchanged(winograd, conv_of("%x: f32[1, 64, 5, 5], weight %w: f32[64, 64, 3, 3]"));
  expect_unchanged(winograd, conv_of("%x: f32[1, 64, 16, 16], weight %w: f32[64, 64, 3, 1]"));
  expect_unchanged(winograd, conv_of("%x: f32[1, 128, 16, 16], weight %w: f32[128, 64, 3, 3]", same_size + "2"));
}

bool merge_narrow_groups(ir::Function& function) { return passes::merge_groups(function, {}); }

TEST(MergeGroups, FillsAPanelAsFarAsTheGroupsDivide) {
  for (const auto& [parameters, groups, merged] :
       {std::tuple("%x: f32[2, 32, 5, 4], weight %w: f32[32, 4, 3, 3]", "8", 2),
        {"%x: f32[1, 18, 5, 4], weight %w: f32[30, 3, 3, 3]", "6", 2},
        {"%x: f32[1, 6, 5, 4], %w: f32[3, 2, 3, 3]", "3", 1}}) {
    const auto module = expect_same_outputs(merge_narrow_groups, conv_of(parameters, same_size + groups));
    EXPECT_EQ(module->entry->results()[0].as<ir::Conv>()->groups, merged);
  }
}

TEST(MergeGroups, LeavesDepthwiseAndWideGroups) {
  expect_unchanged(merge_narrow_groups, conv_of("%x: f32[1, 8, 5, 4], weight %w: f32[16, 1, 3, 3]", same_size + "8"));
  expect_unchanged(merge_narrow_groups, conv_of("%x: f32[1, 32, 5, 4], weight %w: f32[32, 8, 3, 3]", same_size + "4"));
  expect_unchanged(merge_narrow_groups, conv_of("%x: f32[1, 20, 5, 4], weight %w: f32[20, 4, 3, 3]", same_size + "5"));
}

}  // namespace
}  // namespace onnxc::passes
