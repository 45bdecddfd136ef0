#include "compiler/frontend/ops/quantization.h"

#include "compiler/frontend/ops/cast.h"
#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/window.h"
#include "compiler/support/narrow_float.h"

namespace onnxc::frontend::ops {
namespace {

bool is_single(Value parameter) { return product(parameter.shape()) == 1; }

/// A scale or zero point for the whole of `x`, or for each position along an axis.
Value per_axis(Value parameter, Value x, int64_t axis) {
  if (!parameter) return {};
  return is_single(parameter) ? regroup(parameter, {}) : along_axis(parameter, x, normalized_axis(axis, x.rank()));
}

Value one_for_each_block(Value parameter, Value x, int64_t axis, int64_t block) {
  const Shape blocks = replacing(x.shape(), axis, ceil_div(x.dim(axis), block));
  return with_shape(parameter, blocks, "there must be a scale and a zero point for each block");
}

Value for_blocks(Value parameter, Value x, int64_t axis, int64_t block) {
  return repeat_elements(one_for_each_block(parameter, x, axis, block), axis, block, x.dim(axis));
}

/// The same by the attributes of QuantizeLinear and DequantizeLinear, which also allow one for each block.
Value spread(const Op& op, Value parameter, Value x) {
  const int64_t block = op.attribute("block_size", 0);
  if (!parameter || block == 0 || is_single(parameter)) return per_axis(parameter, x, op.attribute("axis", 1));
  if (block < 0) fail("attribute \"block_size\" must not be negative");
  return for_blocks(parameter, x, op.axis(x.rank(), 1), block);
}

Value per_row(Value parameter) { return parameter && parameter.rank() == 1 ? unsqueeze(parameter, 1) : parameter; }

Value centered(Value x, Value zero_point, ElementType type) {
  return zero_point ? cast(x, type) - fitting(cast(zero_point, type), x.shape()) : cast(x, type);
}

/// Whether the IR's quantization takes values of `type`. Wider ones gain nothing from being kept as they are.
bool is_code(ElementType type) { return (is_integer(type) || is_float(type)) && bit_width(type) <= 8; }

Value fitted(Value parameter, Value x) { return parameter ? fitting(parameter, x.shape()) : Value(); }

Value integer_operand(Value x, Value zero_point) {
  const bool bytes = bit_width(x.element()) == 8 && (!zero_point || zero_point.element() == x.element());
  if (!bytes || !is_integer(x.element())) return centered(x, zero_point, ElementType::i32);
  return quantization(ir::Center{}, x, {fitted(zero_point, x)});
}

/// For the inputs of QuantizeLinear, where the division is in f32.
Value quantize_by_attributes(Op& op, Value x, ElementType type) {
  const Value scale = op.input(1);
  const Value zero_point = op.optional_input(2);
  const int64_t block = op.attribute("block_size", 0);
  if (block <= 0 || is_single(scale) || (zero_point && is_single(zero_point)))
    return quantize(x, cast(spread(op, scale, x), x.element()), spread(op, zero_point, x), type);
  const int64_t axis = op.axis(x.rank(), 1);
  const auto blocks = [&](Value parameter) {
    return parameter ? one_for_each_block(parameter, x, axis, block) : Value();
  };
  return quantization(ir::Quantize{axis, block, type}, x, {cast(blocks(scale), x.element()), blocks(zero_point)});
}

Value quantize_linear(Op& op) {
  const Value x = op.input(0);
  const Value zero_point = spread(op, op.optional_input(2), x);
  const ElementType type = op.element_type("output_dtype", zero_point ? zero_point.element() : ElementType::u8);
  if (zero_point && zero_point.element() != type) fail("attribute \"output_dtype\" is not the type of the zero point");
  const Value scale = spread(op, op.input(1), x);
  const bool divides = is_float(scale.element()) && bit_width(scale.element()) >= 16;
  const ElementType precision = op.element_type("precision", divides ? scale.element() : ElementType::f32);
  if (precision == ElementType::f32 && is_integer(type) && is_code(type))
    return quantize_by_attributes(op, cast(x, precision), type);
  const auto rounded = [&](Value value) { return widened(rounded_to(widened(value), precision)); };
  const Value scaled = rounded(rounded(x) / rounded(scale));
  if (!is_float(type)) return round_to(type, scaled, zero_point);
  if (bit_width(type) > 8 || type == ElementType::f8e8m0) fail("values cannot be quantized to {}", long_name(type));
  // The zero point of an 8-bit float can only be zero, and adding it would lose the sign of -0.
  const bool shifts = zero_point && narrow_float_format(type).specials == NarrowFloatFormat::Specials::none;
  const Value shifted = shifts ? scaled + cast(zero_point, scaled.element()) : scaled;
  return op.flag("saturate", true) ? saturating_cast(shifted, type) : cast(shifted, type);
}

Value dequantize_linear(Op& op) {
  const Value x = op.input(0);
  const ElementType type = op.element_type("output_dtype", op.input(1).element());
  const Value zero_point = op.optional_input(2);
  if (const int64_t block = op.attribute("block_size", 0); block > 0 && !is_single(op.input(1))) {
    return cast(dequantize_blocks({x, op.input(1), zero_point}, op.axis(x.rank(), 1), block), type);
  }
  return cast(dequantize(x, spread(op, op.input(1), x), spread(op, zero_point, x)), type);
}

Value integer_conv(const Op& op, const Quantized& x, const Quantized& weights) {
  const Value input = integer_operand(x.values, x.zero_point ? as_scalar(x.zero_point) : Value());
  return convolve(op, input, integer_operand(weights.values, per_axis(weights.zero_point, weights.values, 0)));
}

Value qlinear_conv(Op& op) {
  const Quantized x = quantized_input(op, 0);
  const Quantized weights = quantized_input(op, 3);
  const Value sums = integer_conv(op, x, weights);
  const Value biased = plus_optional(sums, along_axis(op.optional_input(8), sums, 1));
  const Value scale = as_scalar(x.scale) * per_axis(weights.scale, sums, 1) / as_scalar(op.input(6));
  return round_to(op.input(7).element(), cast(biased, scale.element()) * scale, as_scalar(op.input(7)));
}

Value qlinear_matmul(Op& op) {
  const Quantized a = quantized_input(op, 0);
  const Quantized b = quantized_input(op, 3);
  const Value scale = matmul_scale(a, b) / widened(as_scalar(op.input(6)));
  return round_to(op.input(7).element(), cast(integer_matmul(a, b), scale.element()) * scale, as_scalar(op.input(7)));
}

Value single_as_scalar(Value parameter) {
  return parameter && is_single(parameter) ? regroup(parameter, {}) : parameter;
}

}  // namespace

Value dequantize(Value x, Value scale, Value zero_point) {
  const Value factor = widened(scale);
  require_float(factor);
  if (!is_code(x.element()) || factor.element() != ElementType::f32)
    return centered(x, zero_point, factor.element()) * factor;
  return quantization(ir::Dequantize{}, x, {fitted(factor, x), fitted(zero_point, x)});
}

Value quantize(Value x, Value scale, Value zero_point, ElementType type) {
  const bool plain = x.element() == ElementType::f32 && scale.element() == x.element() && is_integer(type) &&
                     is_code(type) && (!zero_point || zero_point.element() == type);
  if (!plain) return round_to(type, x / scale, zero_point);
  return quantization(ir::Quantize{.element = type}, x, {fitted(scale, x), fitted(zero_point, x)});
}

Value round_to(ElementType type, Value scaled, Value zero_point) {
  if (!is_integer(type)) fail("values cannot be quantized to {}", long_name(type));
  const Value rounded = unary(ScalarOp::round, scaled);
  const Value shifted = zero_point ? rounded + cast(zero_point, scaled.element()) : rounded;
  return cast(clamp(shifted, Scalar::lowest(type).as_double(), Scalar::highest(type).as_double()), type);
}

Value dequantize_blocks(const Quantized& x, int64_t axis, int64_t block, bool round_left) {
  if (block < 1) fail("attribute \"block_size\" must be positive");
  require_float(x.scale);
  if (!is_code(x.values.element()) || bit_width(x.scale.element()) > 32) {
    const auto repeated = [&](Value parameter) {
      return parameter ? for_blocks(parameter, x.values, axis, block) : Value();
    };
    return dequantize(x.values, repeated(x.scale), repeated(x.zero_point));
  }
  Values operands{x.values, one_for_each_block(x.scale, x.values, axis, block)};
  if (x.zero_point) operands.push_back(one_for_each_block(x.zero_point, x.values, axis, block));
  return x.values.function().make(ir::Dequantize{axis, block, round_left}, operands);
}

int64_t values_in_byte(int64_t bits) {
  constexpr int64_t byte_bits = 8;
  if (bits != 2 && bits != 4 && bits != byte_bits)
    unimplemented("packed values must have 2, 4 or 8 bits, not {}", bits);
  return byte_bits / bits;
}

Value unpacked(Value bytes, int64_t bits, const Dim& count) {
  if (bytes.element() != ElementType::u8) fail("packed values must be uint8, not {}", long_name(bytes.element()));
  require_rank_at_least(bytes, 1);
  const int64_t per_byte = values_in_byte(bits);
  require_at_most(bytes.function(), count, bytes.dim(-1) * per_byte, "there are too few packed values");
  if (per_byte > 1)
    bytes = bytes.function().make(ir::SplitBytes{bits == 4 ? ElementType::u4 : ElementType::u2}, {bytes});
  return slice(bytes, -1, 0, count);
}

Value middle_for_each(Value scale, int64_t bits) {
  return filled(scale.function(), Scalar::from_int(ElementType::u8, 1 << (bits - 1)), scale.shape());
}

bool allows_rounding(const Op& op) {
  constexpr int64_t int8_level = 4;
  return op.attribute("accuracy_level", 0) == int8_level;
}

Quantized quantized_input(Op& op, size_t first) {
  return {op.input(first), single_as_scalar(op.input(first + 1)), single_as_scalar(op.optional_input(first + 2))};
}

Quantized quantize_dynamically(Value x) {
  require_float(x);
  const Ints axes = identity_permutation(x.rank());
  const Value low = minimum(as_scalar(reduce(ReduceKind::min, x, axes)), 0);
  const Value high = maximum(as_scalar(reduce(ReduceKind::max, x, axes)), 0);
  const Value scale = select(is_below(low, high), (high - low) / Scalar::highest(ElementType::u8).as_double(), 1);
  const Value zero_point = quantize(-low, scale, {}, ElementType::u8);
  return {quantize(x, scale, zero_point, ElementType::u8), scale, zero_point};
}

Value integer_matmul(const Quantized& a, const Quantized& b) {
  require_integer(a.values, "a quantized input");
  require_integer(b.values, "a quantized input");
  const Value left = integer_operand(a.values, per_row(single_as_scalar(a.zero_point)));
  return matmul(left, integer_operand(b.values, single_as_scalar(b.zero_point)));
}

Value matmul_scale(const Quantized& a, const Quantized& b) {
  const Value rows = widened(per_row(single_as_scalar(a.scale)));
  return rows * widened(single_as_scalar(b.scale));
}

Value scaled_matmul(const Quantized& a, const Quantized& b) {
  const Value scale = matmul_scale(a, b);
  return cast(integer_matmul(a, b), scale.element()) * scale;
}

void add_quantization(Table& table) {
  for (const Since first : {since(10), microsoft}) {
    table.add("QuantizeLinear", first, quantize_linear);
    table.add("DequantizeLinear", first, dequantize_linear);
  }
  table.add("DynamicQuantizeLinear", since(11), [](Op& op) {
    const Quantized y = quantize_dynamically(op.input(0));
    return Values{y.values, y.scale, y.zero_point};
  });
  table.add("MatMulInteger", since(10), [](Op& op) {
    return integer_matmul({op.input(0), {}, op.optional_input(2)}, {op.input(1), {}, op.optional_input(3)});
  });
  table.add("ConvInteger", since(10), [](Op& op) {
    return integer_conv(op, {op.input(0), {}, op.optional_input(2)}, {op.input(1), {}, op.optional_input(3)});
  });
  table.add("QLinearMatMul", since(10), qlinear_matmul);
  table.add("QLinearConv", since(10), qlinear_conv);
}

}  // namespace onnxc::frontend::ops
