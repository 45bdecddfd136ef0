#pragma once

#include "compiler/frontend/ops/common.h"

// Scales and zero points broadcast to what they belong to. A zero point may be null.

namespace onnxc::frontend::ops {

/// In f32, or in f64 for such a scale.
Value dequantize(Value x, Value scale, Value zero_point);
Value quantize(Value x, Value scale, Value zero_point, ElementType type);
/// Rounds, shifts and saturates a value that has been divided by its scale.
Value round_to(ElementType type, Value scaled, Value zero_point);

struct Quantized {
  Value values;
  Value scale;
  Value zero_point;
};

/// With a scale and a zero point for each block along an axis. See ir::Dequantize for `round_left`.
Value dequantize_blocks(const Quantized& x, int64_t axis, int64_t block, bool round_left = false);
/// Throws UserError unless `bits` is 2, 4 or 8.
int64_t values_in_byte(int64_t bits);
/// The numbers of `bits` bits that are packed in each byte, lowest first, along the last axis, up to `count`.
Value unpacked(Value bytes, int64_t bits, const Dim& count);
/// Packed values without zero points count from the middle of their range.
Value middle_for_each(Value scale, int64_t bits);
/// Whether the attribute "accuracy_level" lets a product round its left operand to 8 bits.
bool allows_rounding(const Op& op);

/// Three inputs in a row, from `first` on.
Quantized quantized_input(Op& op, size_t first);
/// As ONNX's DynamicQuantizeLinear.
Quantized quantize_dynamically(Value x);
/// The exact i32 product. A vector of zero points is one for each row of `a`, or each column of `b`.
Value integer_matmul(const Quantized& a, const Quantized& b);
/// The product of the scales, shaped to go with that product.
Value matmul_scale(const Quantized& a, const Quantized& b);
/// The product of the two, in the real numbers that they stand for.
Value scaled_matmul(const Quantized& a, const Quantized& b);

}  // namespace onnxc::frontend::ops
