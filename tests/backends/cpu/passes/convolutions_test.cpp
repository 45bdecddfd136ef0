#include <gtest/gtest.h>

#include "backends/cpu/passes/merge_groups.h"
#include "backends/cpu/passes/winograd.h"
#include "compiler/ir/conv_weights.h"
#include "compiler/ir/parse.h"
#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;

const std::string same_size = " strides=[1, 1] dilations=[1, 1] pads_before=[1, 1] pads_after=[1, 1] groups=";

bool winograd(ir::Module& module) { return use_winograd(module, {}); }

std::string conv_of(const std::string& parameters, const std::string& window = same_size + "1") {
  return "func @main(" + parameters + ") { %y = conv(%x, %w)" + window + "\nreturn %y }";
}

/// Of the weights of the first packed convolution.
ir::ConvWeights form_in(const ir::Module& module) {
  for (const auto& node : module.entry->nodes()) {
    if (node->as<ir::PackedConv>() != nullptr) return conv_weights(*node);
  }
  return {};
}

TEST(Winograd, TakesSizesThatEndInsideATile) {
  const std::string parameters = "%x: f32[1, 48, 15, 14], weight %w: f32[56, 48, 3, 3]";
  for (const std::string& window :
       {same_size + "1",
        std::string(" strides=[1, 1] dilations=[1, 1] pads_before=[2, 0] pads_after=[1, 3] groups=1")}) {
    EXPECT_EQ(count_nodes(*expect_same_outputs(winograd, conv_of(parameters, window), {1e-4, 2e-4}), "conv"), 0);
  }
}

TEST(Winograd, InterleavesTheTilesOfADilation) {
  const std::string text = conv_of("%x: f32[1, 48, 23, 22], weight %w: f32[48, 48, 3, 3]",
                                   " strides=[1, 1] dilations=[2, 3] pads_before=[2, 3] pads_after=[2, 4] groups=1");
  EXPECT_EQ(form_in(*expect_same_outputs(winograd, text, {1e-4, 2e-4})).tile, 4);
}

TEST(Winograd, TransformsWeightsThatComeAtRunTime) {
  const std::string text = conv_of("%x: f32[1, 32, 24, 24], %w: f32[41, 32, 3, 3]");
  EXPECT_EQ(form_in(*expect_same_outputs(winograd, text, {1e-4, 2e-4})).tile, 4);
}

TEST(Winograd, TakesTwoByTwoTaps) {
  const std::string text = conv_of("%x: f32[1, 64, 16, 16], weight %w: f32[96, 64, 2, 2]", same_size + "1");
  EXPECT_EQ(form_in(*expect_same_outputs(winograd, text, {1e-4, 2e-4})).tile, 3);
}

TEST(Winograd, RunsAlongOneAxisOfOtherKernels) {
  for (const auto& [parameters, window, groups] :
       {std::tuple("%x: f32[1, 96, 70], weight %w: f32[96, 96, 3]",
                   "[1] dilations=[1] pads_before=[1] pads_after=[1] groups=1", 6),
        {"%x: f32[2, 64, 70], weight %w: f32[64, 64, 7]", "[1] dilations=[3] pads_before=[9] pads_after=[9] groups=1",
         7},
        {"%x: f32[1, 64, 23, 7], weight %w: f32[48, 64, 5, 2]",
         "[1, 2] dilations=[1, 1] pads_before=[0, 1] pads_after=[0, 0] groups=1", 8},
        {"%x: f32[1, 64, 70], weight %w: f32[64, 32, 16]", "[1] dilations=[1] pads_before=[8] pads_after=[8] groups=2",
         14}}) {
    const auto module =
        expect_same_outputs(winograd, conv_of(parameters, std::string(" strides=") + window), {1e-4, 2e-4});
    for (const auto& node : module->entry->nodes()) {
      if (const auto* conv = node->as<ir::Conv>()) {
        EXPECT_EQ(conv->groups, groups) << parameters;
      }
    }
  }
}

/// The tile that the convolution gets, beside a product of `rows` rows.
int64_t tile_beside(const std::string& rows) {
  const auto module = ir::parse(function_text(
      "%x: f32[1, 256, 28, 28], weight %w: f32[256, 256, 3, 3], %a: f32[" + rows + ", 1000], %b: f32[1000, 1000]",
      "%p = matmul(%a, %b); %y = conv(%x, %w)" + same_size +
          "1; %s = reduce(%p) kind=sum axes=[0, 1]; %r = add(%y, %s)"));
  winograd(*module);
  return form_in(*module).tile;
}

TEST(Winograd, AddsLessWhereTheGainIsLessOfTheRun) {
  EXPECT_EQ(tile_beside("1"), 4);
  EXPECT_EQ(tile_beside("100000"), 2);
  EXPECT_EQ(tile_beside("1000000"), 0);
}

TEST(Winograd, LeavesAllIfSizeIsPreferred) {
  TargetFacts target;
  target.prefer_size = true;
  expect_unchanged([&](ir::Module& module) { return use_winograd(module, target); },
                   conv_of("%x: f32[1, 48, 15, 14], weight %w: f32[56, 48, 3, 3]"));
}

TEST(Winograd, LeavesWhatWouldNotGain) {
  expect_unchanged(winograd, conv_of("%x: f32[1, 64, 6, 6], %w: f32[64, 64, 3, 3]"));
  expect_unchanged(winograd, conv_of("%x: f32[1, 8, 16, 16], weight %w: f32[8, 8, 3, 3]"));
  expect_unchanged(winograd, conv_of("%x: f32[1, 64, 3, 3], weight %w: f32[64, 64, 3, 3]"));
  expect_unchanged(winograd, conv_of("%x: f32[1, 64, 16, 16], weight %w: f32[64, 64, 1, 1]"));
  expect_unchanged(winograd, conv_of("%x: f32[1, 128, 16, 16], weight %w: f32[128, 16, 3, 3]", same_size + "8"));
}

bool merge_narrow_groups(ir::Function& function) { return passes::merge_groups(function, {}); }

TEST(MergeGroups, FillsAPanelAsFarAsTheGroupsDivide) {
  for (const auto& [parameters, groups, merged] :
       {std::tuple("%x: f32[2, 16, 5, 4], weight %w: f32[32, 2, 3, 3]", "8", 2),
        {"%x: f32[1, 18, 5, 4], weight %w: f32[30, 3, 3, 3]", "6", 2},
        {"%x: f32[1, 6, 5, 4], %w: f32[3, 2, 3, 3]", "3", 1}}) {
    const auto module = expect_same_outputs(merge_narrow_groups, conv_of(parameters, same_size + groups));
    EXPECT_EQ(module->entry->results()[0].as<ir::Conv>()->groups, merged);
  }
}

TEST(MergeGroups, StoresSquareGroupsByDiagonals) {
  for (const auto& [parameters, groups, width] :
       {std::tuple("%x: f32[2, 20, 5, 4], weight %w: f32[20, 4, 3, 3]", "5", 4),
        {"%x: f32[1, 6, 5, 4], %w: f32[6, 2, 3, 2]", "3", 2}}) {
    EXPECT_EQ(form_in(*expect_same_outputs(merge_narrow_groups, conv_of(parameters, same_size + groups))).group_width,
              width);
  }
}

TEST(MergeGroups, LeavesDepthwiseAndWideGroups) {
  expect_unchanged(merge_narrow_groups, conv_of("%x: f32[1, 8, 5, 4], weight %w: f32[16, 1, 3, 3]", same_size + "8"));
  expect_unchanged(merge_narrow_groups, conv_of("%x: f32[1, 32, 5, 4], weight %w: f32[32, 8, 3, 3]", same_size + "4"));
  expect_unchanged(merge_narrow_groups, conv_of("%x: f32[1, 10, 5, 4], weight %w: f32[20, 2, 3, 3]", same_size + "5"));
}

}  // namespace
}  // namespace onnxc::passes
