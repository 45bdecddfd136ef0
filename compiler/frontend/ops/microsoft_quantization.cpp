#include "compiler/frontend/ops/activation.h"
#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/pooling.h"
#include "compiler/frontend/ops/quantization.h"
#include "compiler/frontend/ops/reduction.h"

namespace onnxc::frontend::ops {
namespace {

Value real_input(Op& op, size_t first) {
  const Quantized x = quantized_input(op, first);
  return dequantize(x.values, x.scale, x.zero_point);
}

/// Quantizes by the scale in input `first` and the zero point after it.
Value quantized_output(Op& op, size_t first, Value y, ElementType type) {
  const Value zero_point = op.optional_input(first + 1);
  return quantize(y, as_scalar(op.input(first)), zero_point ? as_scalar(zero_point) : Value(), type);
}

Builder qlinear_unary(Value (*apply)(const Op&, Value)) {
  return [apply](Op& op) { return quantized_output(op, 3, apply(op, real_input(op, 0)), op.input(0).element()); };
}

Builder qlinear_binary(ScalarOp combine) {
  return [combine](Op& op) {
    return quantized_output(op, 6, map(combine, {real_input(op, 0), real_input(op, 3)}), op.input(0).element());
  };
}

Value with_channels_first(const Op& op, Value x, Value (*apply)(const Op&, Value)) {
  return op.flag("channels_last") ? move_axis(apply(op, move_axis(x, -1, 1)), 1, -1) : apply(op, x);
}

Value qlinear_concat(Op& op) {
  Values parts = {real_input(op, 2)};
  for (size_t first = 5; first < op.input_count(); first += 3) parts.push_back(real_input(op, first));
  return quantized_output(op, 0, concat(parts, op.required<int64_t>("axis")), op.input(2).element());
}

Value quantized_gemm(Op& op) {
  const auto operand = [&](size_t first, std::string_view transposed) {
    Quantized matrix = quantized_input(op, first);
    matrix.values = op.flag(transposed) ? swap_axes(op.input(first, 2), 0, 1) : op.input(first, 2);
    return matrix;
  };
  const Quantized a = operand(0, "transA");
  const Quantized b = operand(3, "transB");
  const Value scale = matmul_scale(a, b) * op.attribute("alpha", 1.0F);
  const Value y = cast(plus_optional(integer_matmul(a, b), op.optional_input(6)), scale.element()) * scale;
  return op.optional_input(7) ? quantized_output(op, 7, y, op.input(8).element()) : y;
}

Value gather_block_quantized(Op& op) {
  const Value data = op.input(0);
  const int64_t axis = normalized_axis(op.attribute("gather_axis", 0), data.rank());
  const int64_t blocked = normalized_axis(op.attribute("quantize_axis", 1), data.rank());
  const bool packed = data.element() == ElementType::u8;
  if (axis == blocked || (packed && blocked != data.rank() - 1))
    unimplemented("this pair of gather_axis and quantize_axis is not supported");
  const auto rows = [&](size_t k) { return gather(op.input(k, data.rank()), op.input(1), axis); };
  Quantized x = {rows(0), rows(2), op.optional_input(3) ? rows(3) : Value()};
  const int64_t bits = op.attribute("bits", 4);
  const int64_t per_byte = values_in_byte(bits);
  if (packed) x.values = unpacked(x.values, bits, data.dim(-1) * per_byte);
  if (packed)
    x.zero_point = x.zero_point ? unpacked(x.zero_point, bits, x.scale.dim(-1)) : middle_for_each(x.scale, bits);
  const int64_t moved = blocked > axis ? blocked + op.input(1).rank() - 1 : blocked;
  return cast(dequantize_blocks(x, moved, op.attribute("block_size", 128)), x.scale.element());
}

}  // namespace

void add_microsoft_quantization(Table& table) {
  table.add("QLinearAdd", microsoft, qlinear_binary(ScalarOp::add));
  table.add("QLinearMul", microsoft, qlinear_binary(ScalarOp::mul));
  table.add("QLinearSigmoid", microsoft,
            qlinear_unary([](const Op& /*op*/, Value x) { return unary(ScalarOp::sigmoid, x); }));
  table.add("QLinearLeakyRelu", microsoft, qlinear_unary([](const Op& op, Value x) {
              return activation_named("LeakyRelu").apply(x, op.attribute("alpha", 0.01F), 0);
            }));
  table.add("QLinearSoftmax", microsoft, qlinear_unary([](const Op& op, Value x) {
              const int64_t axis = op.axis(x.rank(), -1);
              return op.required<int64_t>("opset") >= 13 ? softmax(x, axis) : over_trailing_axes(softmax, x, axis);
            }));
  table.add("QLinearAveragePool", microsoft,
            qlinear_unary([](const Op& op, Value x) { return with_channels_first(op, x, average_pool); }));
  table.add("QLinearGlobalAveragePool", microsoft, qlinear_unary([](const Op& op, Value x) {
              return with_channels_first(op, x, [](const Op& /*op*/, Value y) { return global_average_pool(y); });
            }));
  table.add("QLinearConcat", microsoft, qlinear_concat);
  table.add("QGemm", microsoft, quantized_gemm);
  table.add("DynamicQuantizeMatMul", microsoft, [](Op& op) {
    const Quantized a = quantize_dynamically(op.input(0));
    return plus_optional(scaled_matmul(a, quantized_input(op, 1)), op.optional_input(4));
  });
  table.add("MatMulIntegerToFloat", microsoft, [](Op& op) {
    const Value y = scaled_matmul({op.input(0), op.input(2), op.optional_input(4)},
                                  {op.input(1), op.input(3), op.optional_input(5)});
    return cast(plus_optional(y, widened(op.optional_input(6))), op.input(2).element());
  });
  table.add("GatherBlockQuantized", microsoft, gather_block_quantized).except("gathering along the quantized axis");
}

}  // namespace onnxc::frontend::ops
