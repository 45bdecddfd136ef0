#include <gtest/gtest.h>

#include "backends/cpu/passes/direct_products.h"
#include "backends/cpu/passes/planar_convs.h"
#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;

bool direct_products(ir::Function& function) { return use_direct_products(function, {}); }
bool planar_convs(ir::Function& function) { return use_planar_convs(function, {}); }

const std::string product = "%r = matmul(%x, %w)";

TEST(DirectProducts, TakeWhatPackingWouldNotHelp) {
  const std::string at_run_time = "%x: f32[5, 7], %w: f32[7, 9]";
  expect_rewrites(direct_products, function_text(at_run_time, product),
                  function_text(at_run_time, "%r = direct_matmul(%x, %w) epilogue={accumulator}"));
  for (const std::string parameters : {"%x: f64[5, 7], weight %w: f64[7, 9]", "%x: f32[5, 70], weight %w: f32[70, 2]",
                                       "%x: f16[5, 7], %w: f16[7, 9]"}) {
    const auto module = expect_same_outputs(direct_products, function_text(parameters, product), {2e-3, 1e-4});
    EXPECT_EQ(count_nodes(*module, "direct_matmul"), 1) << parameters;
  }
}

TEST(DirectProducts, CutALongSumWithFewResults) {
  for (const auto& [parameters, products] :
       {std::pair("%x: f32[5, 2048], %w: f32[2048, 9]", 1), {"%x: f32[1, 5, 2051], %w: f32[1, 2051, 9]", 2}}) {
    const auto module = expect_same_outputs(direct_products, function_text(parameters, product), {1e-4, 1e-4});
    EXPECT_EQ(count_nodes(*module, "direct_matmul"), products);
    EXPECT_EQ(count_nodes(*module, "reduce"), 1);
  }
}

TEST(DirectProducts, TakeAnOuterProductElementByElement) {
  const std::string parameters = "%x: f32[3, 5, 1], %w: f32[3, 1, 9]";
  expect_rewrites(direct_products, function_text(parameters, product), function_text(parameters, "%r = mul(%x, %w)"));
}

TEST(DirectProducts, LeaveWeightsIntegersAndShortNarrowProducts) {
  for (const std::string parameters :
       {"%x: f32[5, 70], weight %w: f32[70, 9]", "%x: i32[5, 7], %w: i32[7, 9]", "%x: f32[5, 7], %w: f32[7, 2]"}) {
    expect_unchanged(direct_products, function_text(parameters, product));
  }
}

const std::string window = " strides=[1, 1] dilations=[1, 1] pads_before=[1, 1] pads_after=[1, 1] groups=";
const std::string conv = "%r = conv(%x, %w)" + window;

TEST(PlanarConvs, TakeFewOutputChannelsAndFloat64) {
  for (const auto& [parameters, groups] : {std::pair("%x: f32[1, 8, 6, 30], weight %w: f32[3, 8, 3, 3]", "1"),
                                           {"%x: f32[1, 8, 6, 30], %w: f32[8, 4, 3, 3]", "2"},
                                           {"%x: f64[1, 2, 3, 3], weight %w: f64[16, 2, 3, 3]", "1"}}) {
    EXPECT_EQ(
        work_of(*expect_same_outputs(planar_convs, function_text(parameters, conv + groups), {1e-4, 1e-4})->entry),
        "planar_conv");
  }
}

TEST(PlanarConvs, TakeAWideOneOnlyIfItIsAlone) {
  const std::string parameters = "%x: f32[1, 16, 8, 62], weight %w: f32[16, 16, 3, 3]";
  EXPECT_EQ(work_of(*expect_same_outputs(planar_convs, function_text(parameters, conv + "1"), {1e-4, 1e-4})->entry),
            "planar_conv");
  expect_unchanged(planar_convs, function_text(parameters, "%y = conv(%x, %w)" + window +
                                                               "1; %z = exp(%y); %r = conv(%z, %w)" + window + "1"));
}

TEST(PlanarConvs, LeaveDepthwiseOnesAndSinglePixels) {
  expect_unchanged(planar_convs, function_text("%x: f32[1, 8, 6, 30], weight %w: f32[8, 1, 3, 3]", conv + "8"));
  expect_unchanged(planar_convs, function_text("%x: f32[1, 64, 1, 1], weight %w: f32[7, 64, 3, 3]", conv + "1"));
}

}  // namespace
}  // namespace onnxc::passes
