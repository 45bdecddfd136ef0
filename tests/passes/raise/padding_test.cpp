#include <gtest/gtest.h>

#include "passes/raise/padding.h"
#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;

std::string padded_conv(const std::string& fill, const std::string& before = "[0, 0, 1]") {
  return function_text("%x: f32[1, 2, n], %w: f32[3, 2, 2]",
                       "%p = pad(%x, f32{" + fill + "}) before=" + before +
                           " after=[0, 0, 2]; "
                           "%r = conv(%p, %w) strides=[2] dilations=[1] pads_before=[1] pads_after=[0] groups=1");
}

TEST(RaisePadding, AddsZerosToThoseOfTheConvolution) {
  expect_rewrites(raise_padding, padded_conv("0"),
                  function_text("%x: f32[1, 2, n], %w: f32[3, 2, 2]",
                                "%r = conv(%x, %w) strides=[2] dilations=[1] pads_before=[2] pads_after=[2] groups=1"));
}

TEST(RaisePadding, LeavesOtherFillsAndAxesAndCrops) {
  expect_unchanged(raise_padding, padded_conv("1"));
  expect_unchanged(raise_padding, padded_conv("0", "[1, 0, 1]"));
  expect_unchanged(raise_padding, padded_conv("0", "[0, 0, -1]"));
}

}  // namespace
}  // namespace onnxc::passes
