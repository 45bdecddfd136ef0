#include "tools/driver/verify/round_activations.h"

#include <limits>

#include "compiler/ir/build.h"
#include "passes/matcher.h"
#include "passes/pass.h"
#include "passes/precision/quantized_values.h"

namespace onnxc::driver {
namespace {

using namespace ir;

/// The largest magnitude in each block along the last axis becomes `levels` steps.
Value rounded_by_block(Value x, int64_t block, int levels) {
  const Value padded = passes::padded_to_multiple(as_f32(x), -1, block);
  Shape split = padded.shape();
  split.back() = floor_div(split.back(), block);
  split.emplace_back(block);
  const Value blocks = reshape(padded, split);
  const Value size = reduce(ReduceKind::max, map(ScalarOp::abs, {blocks}), {blocks.rank() - 1}) / levels;
  const Value step = map(ScalarOp::max, {size, scalar_like(size, std::numeric_limits<float>::min())});
  const Value rounded = reshape(map(ScalarOp::round, {blocks / step}) * step, padded.shape());
  return cast(slice(rounded, -1, 0, x.dim(-1)), x.element());
}

Value with_rounded_left(Value product, int sample) {
  if (product.as<MatMul>() == nullptr) return {};
  const std::optional<passes::Blocks> weights = passes::as_blocks(product.operand(1));
  if (!weights || !weights->op.round_left) return {};
  const bool narrow = bit_width(weights->operands.front().element()) < 8;
  const int levels = narrow ? std::numeric_limits<int8_t>::max() : std::numeric_limits<int16_t>::max();
  const Value left = rounded_by_block(product.operand(0), weights->op.block, levels - sample);
  return product.function().make(MatMul{}, {left, product.operand(1)});
}

}  // namespace

bool round_activations(Module& module, int sample) {
  return passes::on_each_function([&](Function& function) {
    return passes::rewrite_values(function, [&](Value value) { return with_rounded_left(value, sample); });
  })(module);
}

}  // namespace onnxc::driver
