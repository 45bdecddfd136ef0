#include "compiler/ir/rounded_blocks.h"

#include <algorithm>

#include "compiler/ir/build.h"

namespace onnxc::ir {
namespace {

/// The error grows with the root of the length. About here it is 0.4 of float16's. Blocks of 256 save 2% of the time,
/// and came out above float16 on Whisper.
constexpr int64_t longest_chosen = 144;
/// Turning a block's sums into floats takes as long as so many of its terms.
constexpr int64_t block_overhead = 6;
/// Blocks of one row start at whole vectors of any CPU.
constexpr int64_t block_multiple = 16;

Value units_of(Value blocks, int64_t axis) {
  using namespace rounding;
  const Value size = reduce(ReduceKind::max, map(ScalarOp::abs, {blocks}), {axis});
  const Value largest = map(ScalarOp::max, {size, scalar_like(size, least_largest)});
  const Value norm = map(ScalarOp::sqrt, {reduce(ReduceKind::sum, blocks * blocks, {axis}) + squares_padding});
  const Value for_norm = map(ScalarOp::min, {largest * most_unit_per_largest, norm * unit_per_norm});
  return map(ScalarOp::max, {largest * unit_per_largest, for_norm});
}

}  // namespace

BlockFormat rounded_format(int64_t panel, int64_t depth) {
  const auto cost = [&](int64_t length) { return ceil_div(depth, length).value() * (length + block_overhead); };
  int64_t block = std::min(depth + depth % 2, longest_chosen);
  for (int64_t length = longest_chosen; length > 0; length -= block_multiple) {
    if (cost(length) < cost(block)) block = length;
  }
  return {.panel = panel, .bits = rounding::bits, .block = block};
}

std::optional<BlockFormat> format_of(const Operation& contraction, const Type& right) {
  if (const auto* product = std::get_if<PackedMatMul>(&contraction)) return product->format;
  if (right.element != ElementType::u32 || right.rank() != 5 || !static_sizes(right.shape)) return std::nullopt;
  return BlockFormat{
      .panel = right.shape[4].value(), .bits = rounding::bits, .block = 2 * (right.shape[3].value() - 1)};
}

Value round_panels(const BlockFormat& format, Value panels) {
  const int64_t axis = panels.rank() - 1;
  const Dim count = ceil_div(panels.dim(-2), format.block);
  const Shape before(panels.rank(), 0);
  Shape after = before;
  after.end()[-2] = count * format.block - panels.dim(-2);
  Shape shape = panels.shape();
  shape.end()[-2] = count;
  shape.insert(shape.begin() + axis, format.block);
  const Value blocks = reshape(pad(panels, before, after, Scalar::from_int(ElementType::f32, 0)), shape);
  const Value units = units_of(blocks, axis);
  const Value fields = bitcast(blocks * (1.0 / units) + rounding::rounder, ElementType::u32);
  const auto half = [&](int64_t k) { return slice(fields, axis, k, format.block / 2, 2); };
  const Value low = map(ScalarOp::bit_and, {half(0), scalar_like(fields, 0xFFFF)});
  const Value high = map(ScalarOp::shift_left, {half(1), scalar_like(fields, rounding::bits)});
  shape.pop_back();
  shape.back() = (1 + format.block / 2) * format.panel;
  return reshape(concat({bitcast(units, ElementType::u32), map(ScalarOp::bit_or, {low, high})}, axis), shape);
}

}  // namespace onnxc::ir
