#pragma once

#include "compiler/ir/function.h"

// The choice of a block's scale. Signed integers have one more negative value than positive ones, so the weight of the
// largest magnitude is given a negative value, whatever its sign. Making that the very lowest is only one candidate:
// with a slightly larger or smaller scale, the other weights may happen to lie nearer to whole steps. Each candidate is
// rounded to bfloat16, the block is quantized with it, and the least sum of squared errors wins.

namespace onnxc::ir {
namespace scale_search {

inline constexpr int64_t longest_block = 128;
/// Adding this to a float below 2^22 rounds it to a whole number.
inline constexpr float rounder = 3 << 22;
/// Adding this to a squared error, in steps, leaves that in the low bits in units of 2^-16. Sums of such integers do
/// not depend on their order, so that every way to evaluate the search finds the same scales.
inline constexpr float error_rounder = 128;

/// For each candidate, the scale is the largest weight times this, with the opposite sign. Of equal ones the first
/// wins.
std::vector<float> factors(int64_t bits);

}  // namespace scale_search

/// What FitScales gives for `x`, in other operations.
Value fit_scales(const FitScales& op, Value x);

}  // namespace onnxc::ir
