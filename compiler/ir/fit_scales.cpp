#include "compiler/ir/fit_scales.h"

#include <bit>
#include <limits>

#include "compiler/ir/build.h"

namespace onnxc::ir {
namespace {

using enum ElementType;

/// With the elements of each block along a new axis after `axis`. Zeros fill the last one, and have no error.
Value in_blocks(Value x, int64_t axis, int64_t block) {
  Shape shape = x.shape();
  shape[axis] = ceil_div(x.dim(axis), block);
  Shape after(x.rank(), 0);
  after[axis] = shape[axis] * block - x.dim(axis);
  shape.insert(shape.begin() + axis + 1, block);
  return reshape(pad(x, Shape(x.rank(), 0), after, Scalar::from_int(f32, 0)), shape);
}

Value at_least(Value x, double bound) { return map(ScalarOp::max, {x, scalar_like(x, bound)}); }
Value at_most(Value x, double bound) { return map(ScalarOp::min, {x, scalar_like(x, bound)}); }

}  // namespace

std::vector<float> scale_search::factors(int64_t bits) {
  // Where the largest weight goes, in steps short of the lowest value. On SmolLM2's matrices these leave 10 to 13% less
  // squared error than the first alone, and 32 candidates gain another 1%.
  std::vector<float> places{0, 0.25, -0.25, 0.5, -0.5, 0.75, -0.75, 1};
  if (bits > 4) places.insert(places.end(), {1.25, 1.5, 1.75, 2});
  // At 8 bits no model would notice the gain, and with this scale every weight is within half a step.
  if (bits == 8) places = {1};
  for (float& place : places) place = 1 / (static_cast<float>(1 << (bits - 1)) - place);
  return places;
}

Value fit_scales(const FitScales& op, Value x) {
  const Value blocks = in_blocks(x, op.axis, op.block);
  const auto over_block = [&](ReduceKind kind, Value terms) { return reduce(kind, terms, {op.axis + 1}); };
  const Value above = over_block(ReduceKind::max, blocks);
  const Value largest = over_block(ReduceKind::max, map(ScalarOp::abs, {blocks}));
  const Value below = -over_block(ReduceKind::min, blocks);
  const Value is_positive = map(ScalarOp::less, {below, above});
  const double half = 1 << (op.bits - 1);
  Value best;
  Value least;
  for (const float factor : scale_search::factors(op.bits)) {
    const Value size = as_f32(cast(at_least(largest * factor, std::numeric_limits<float>::min()), bf16));
    const Value scale = select(is_positive, -size, size);
    const Value steps = blocks * (1.0 / scale);
    const Value miss = steps - map(ScalarOp::round, {at_most(at_least(steps, -half), half - 1)});
    const Value squares =
        bitcast(miss * miss + scale_search::error_rounder, i32) - std::bit_cast<int32_t>(scale_search::error_rounder);
    // Relative to the largest weight, so that it cannot overflow.
    const Value step = size / largest;
    const Value error = as_f32(over_block(ReduceKind::sum, squares)) * (step * step);
    // With the first candidate no weight is off by more than a step, and no other may clip one by more than that.
    const Value clipped = map(ScalarOp::min, {below, above}) - size * (half - 1);
    const Value is_allowed = map(ScalarOp::less_equal, {clipped, largest / half});
    const Value wins = best ? map(ScalarOp::bit_and, {is_allowed, map(ScalarOp::less, {error, least})}) : Value();
    best = wins ? select(wins, scale, best) : scale;
    least = wins ? select(wins, error, least) : error;
  }
  Shape shape = best.shape();
  shape.erase(shape.begin() + op.axis + 1);
  return reshape(cast(best, bf16), shape);
}

}  // namespace onnxc::ir
