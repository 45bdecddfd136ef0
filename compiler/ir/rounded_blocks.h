#pragma once

#include "compiler/ir/function.h"

// Products of floats on 16-bit integers. Both operands are cut into blocks along the axis that is summed, and each
// element becomes a whole multiple of its block's *unit*:
//
//     unit = max(max|x| / 32767, |x|_2 / 46000)
//
// The integers then fit 16 bits, and their norm is at most 46008. By Cauchy and Schwarz, the sum of the products of two
// blocks fits 32 bits, and wrapping on the way does no harm. An infinity or a NaN makes the unit so, and with it each
// sum that the block is part of.
//
// Weights are rounded by a PackBlocks of 16 bits. It takes the f32 result of Pack, [batch..., panels, K, panel], and
// gives u32 [batch..., panels, blocks, words]. Its integers are signed, and a record is:
//
//     unit of column 0,       unit of column 1,       ...
//     rows 0 and 1 of col. 0, rows 0 and 1 of col. 1, ...
//     rows 2 and 3 of col. 0, ...
//
// A PackedMatMul has that format. A PackedConv takes the same words as [groups, panels, blocks, 1 + block / 2, panel].
// The kernels of both round the left operand themselves.

namespace onnxc::ir {

namespace rounding {

inline constexpr int64_t bits = 16;
/// The bounds here hold up to this length.
inline constexpr int64_t longest_block = 256;
inline constexpr float unit_per_largest = 1.0F / 32767;
inline constexpr float unit_per_norm = 1.0F / 46000;
/// The sum of squares is of no use where it leaves the range of floats. The norm is then taken to be the most that it
/// can be, which is 16 times the largest element. The padding exceeds all that underflow can lose.
inline constexpr float most_unit_per_largest = 16 * unit_per_norm;
inline constexpr float squares_padding = 0x1p-118F;
/// Keeps a unit and its inverse normal.
inline constexpr float least_largest = 0x1p-110F;
/// A sum with this has no fraction, and the rounded integer in its low bits.
inline constexpr float rounder = 3 << 22;

}  // namespace rounding

inline bool is_rounded(const BlockFormat& format) { return format.bits == rounding::bits; }
/// With long blocks that need little padding.
BlockFormat rounded_format(int64_t panel, int64_t depth);
/// That of a contraction's right operand, if it has one.
std::optional<BlockFormat> format_of(const Operation& contraction, const Type& right);
inline std::optional<BlockFormat> format_of(const Node& node) {
  return format_of(node.operation(), node.operand(1).type());
}

/// What PackBlocks gives for `panels`, in other operations.
Value round_panels(const BlockFormat& format, Value panels);

}  // namespace onnxc::ir
