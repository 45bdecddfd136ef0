#include "tools/verify/round_activations.h"

#include <cmath>
#include <limits>

#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/packing.h"
#include "compiler/support/hash.h"
#include "compiler/support/narrow_float.h"
#include "passes/analysis/fixed_values.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/pass.h"
#include "passes/precision/half_values.h"
#include "passes/precision/quantized_values.h"
#include "passes/simplify/delay_dequantize.h"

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
  const int levels = weights->bits() < 8 ? std::numeric_limits<int8_t>::max() : std::numeric_limits<int16_t>::max();
  const Value left = rounded_by_block(product.operand(0), weights->op.block, levels - sample);
  return product.function().make(MatMul{}, {left, product.operand(1)});
}

/// A CPU with dot products of bfloat16 rounds what meets weights that were narrowed to that.
Value with_narrowed_left(Value product) {
  if (!is_any_of<MatMul, Conv>(product.node().operation()) || product.element() != ElementType::f32) return {};
  Value source = passes::as_half(product.operand(1));
  while (source && (passes::is_view(source) || source.as<Concat>() != nullptr)) source = source.operand(0);
  if (!source || source.as<Narrow>() == nullptr || source.element() != ElementType::bf16) return {};
  const Value left = as_f32(cast(product.operand(0), ElementType::bf16));
  return product.function().make(product.node().operation(), {left, product.operand(1)});
}

/// `nudge` is 1 or -1. It moves a value by less than half a step, so one that needs no rounding stays as it is.
Value with_nudged_rounding(Value value, double nudge) {
  const Node& node = value.node();
  const bool narrows = passes::is_map(value, ScalarOp::cast) && value.operand(0).element() == ElementType::f32;
  if (!is_half(value.element()) || !(narrows || is_any_of<MatMul, Conv>(node.operation()))) return {};
  const Value exact = narrows
                          ? node.operand(0)
                          : value.function().make(node.operation(), {as_f32(node.operand(0)), as_f32(node.operand(1))});
  const double least_half_step = std::ldexp(0.99, -narrow_float_format(value.element()).mantissa_bits - 2);
  return cast(exact * (1 + nudge * least_half_step), value.element());
}

}  // namespace

bool round_activations(Module& module, int sample) {
  uint64_t seed = sample;
  return passes::on_each_function([&](Function& function) {
    passes::delay_dequantize(function);
    const bool rounded = passes::rewrite_values(function, [&](Value value) {
      const Value by_block = with_rounded_left(value, sample);
      return by_block ? by_block : with_narrowed_left(value);
    });
    passes::FixedValues fixed(function);
    const bool nudged = passes::rewrite_values(function, [&](Value value) {
      seed = hash_combine(seed, 1);
      return fixed.contains(value) ? Value() : with_nudged_rounding(value, seed % 2 == 0 ? 1 : -1);
    });
    return rounded || nudged;
  })(module);
}

}  // namespace onnxc::driver
