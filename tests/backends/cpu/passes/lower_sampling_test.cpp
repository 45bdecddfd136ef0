#include "backends/cpu/passes/lower_sampling.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "tests/common/rewrites.h"

namespace onnxc::test {
namespace {

bool lower(ir::Function& function) {
  passes::TargetFacts target;
  target.lanes = 8;
  return passes::lower_sampling(function, target);
}

/// %p and %w are the tables of an axis that comes to have 6 elements.
std::string resampling(const std::string& data, const std::string& body) {
  return function_text("%x: " + data + ", %p: i32[2, 6], %w: f32[2, 6]", body);
}

int64_t kernels_after(const std::string& text) {
  const auto module = expect_same_outputs(lower, text);
  return std::ranges::count_if(module->entry->nodes(),
                               [](const auto& node) { return passes::has_sampling_kernel(*node); });
}

TEST(LowerSampling, TransposesBeforeAnEnlargement) {
  expect_rewrites(lower, resampling("f32[4, 9]", "%a = resample(%x, %p, %w) axes=[0]; %r = transpose(%a) order=[1, 0]"),
                  resampling("f32[4, 9]", "%a = transpose(%x) order=[1, 0]; %r = resample(%a, %p, %w) axes=[1]"));
  expect_unchanged(lower,
                   resampling("f32[8, 9]", "%a = resample(%x, %p, %w) axes=[0]; %r = transpose(%a) order=[1, 0]"));
}

TEST(LowerSampling, ReadsNarrowDataWhereItLies) {
  expect_rewrites(lower, resampling("u8[5, 4]", "%a = cast(%x) target=f32; %r = resample(%a, %p, %w) axes=[1]"),
                  resampling("u8[5, 4]", "%r = resample(%x, %p, %w) axes=[1]"));
}

TEST(LowerSampling, JoinsFewChannelsAndSplitsOffEarlierAxes) {
  EXPECT_EQ(kernels_after(resampling("f32[4, 5, 3]", "%r = resample(%x, %p, %w, %p, %w) axes=[0, 1]")), 1);
  EXPECT_EQ(kernels_after(resampling("f32[4, 5, 4]", "%r = resample(%x, %p, %w, %p, %w, %p, %w) axes=[0, 1, 2]")), 1);
  expect_unchanged(lower, resampling("f32[4, 5, 16]", "%r = resample(%x, %p, %w, %p, %w) axes=[0, 1]"));
}

TEST(LowerSampling, PutsChannelsLastWherePointsRepayIt) {
  const auto sampling = [](const std::string& images, const std::string& body) {
    return function_text("%x: " + images + ", %n: i64[4], %p: i32[4, 6, 2], %w: f32[4, 6, 2]", body);
  };
  const std::string plain = "%r = sample_points(%x, %n, %p, %w)";
  expect_rewrites(
      lower, sampling("f32[4, 8, 5]", plain),
      sampling("f32[4, 8, 5]",
               "%a = transpose(%x) order=[0, 2, 1]; %r = sample_points(%a, %n, %p, %w) channels_last=true"));
  expect_unchanged(lower, sampling("f32[4, 1, 5]", plain));
  expect_unchanged(lower, sampling("f32[4, 8, 500]", plain));
}

TEST(LowerSampling, LeavesThatToTheRunWhereSizesAreOpen) {
  const auto module =
      expect_same_outputs(lower, "symbol m in [4, 900]\n" +
                                     function_text("%x: f32[4, 8, m], %n: i64[4], %p: i32[4, 6, 2], %w: f32[4, 6, 2]",
                                                   "%r = sample_points(%x, %n, %p, %w)"));
  const auto* choice = module->entry->results()[0].as<ir::If>();
  ASSERT_NE(choice, nullptr);
  EXPECT_TRUE(choice->then_branch->results()[0].as<ir::SamplePoints>()->channels_last);
  EXPECT_FALSE(choice->else_branch->results()[0].as<ir::SamplePoints>()->channels_last);
}

}  // namespace
}  // namespace onnxc::test
