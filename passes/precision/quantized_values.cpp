#include "passes/precision/quantized_values.h"

#include <algorithm>
#include <span>

#include "compiler/ir/build.h"
#include "passes/pipeline/matcher.h"
#include "passes/simplify/delay_dequantize.h"

namespace onnxc::passes {

using namespace ir;

bool Quantized::is_uniform_along(int64_t axis) const {
  return (!zero_point || zero_point.dim(axis) == 1) && (!scale || scale.dim(axis) == 1);
}

Value Quantized::centered(ElementType type) const {
  return zero_point ? cast(values, type) - cast(zero_point, type) : cast(values, type);
}

std::optional<Quantized> as_quantized(Value value) {
  const Values& operands = value.node().operands();
  if (value.as<Center>() != nullptr) return Quantized{operands[0], operands.size() == 2 ? operands[1] : Value()};
  const auto* op = value.as<Dequantize>();
  if (op == nullptr || op->block > 1) return std::nullopt;
  const ElementType type = operands[0].element();
  const Value zero_point = operands.size() == 3 ? operands[2] : Value();
  if (!is_integer(type) || bit_width(type) != 8 || (zero_point && zero_point.element() != type)) return std::nullopt;
  return Quantized{operands[0], zero_point, as_f32(operands[1])};
}

Quantized with_type(const Quantized& x, ElementType type) {
  if (x.values.element() == type) return x;
  Function& function = x.values.function();
  const Value sign = scalar(function, Scalar::from_bits(type, 0x80));
  const auto moved = [&](Value value) { return map(ScalarOp::bit_xor, {bitcast(value, type), sign}); };
  const Value zero_point = x.zero_point ? moved(x.zero_point) : reshaped(sign, Shape(x.values.rank(), 1));
  return {moved(x.values), uniform_number(zero_point) == 0 ? Value() : zero_point, x.scale};
}

std::optional<Blocks> as_blocks(Value matrix) {
  if (matrix.rank() != 2 || !static_sizes(matrix.shape()) || matrix.type().element_count() == 0) return std::nullopt;
  const Value source = dequantized_source(with_dequantize_last(matrix));
  if (!source || source.as<Dequantize>() == nullptr || !is_integer(source.operand(0).element())) return std::nullopt;
  Blocks blocks{*source.as<Dequantize>(), source.node().operands()};
  const auto parameters = std::span(blocks.operands).subspan(1);
  if (blocks.op.block == 1 && std::ranges::all_of(parameters, [](Value x) { return x.dim(0) == 1; })) {
    blocks.op.axis = 0;
    blocks.op.block = matrix.dim(0).value();
  }
  Shape grid = matrix.shape();
  grid[blocks.op.axis] = ceil_div(grid[blocks.op.axis], blocks.op.block);
  if (grid == matrix.shape() && blocks.op.levels.empty()) return std::nullopt;
  for (Value& parameter : parameters) parameter = stretched(parameter, grid);
  return blocks;
}

Value flipped(Value matrix) {
  const auto* op = matrix.as<Transpose>();
  return op != nullptr && op->order == Ints{1, 0} ? matrix.operand(0) : swap_axes(matrix, 0, 1);
}

Value padded_to_multiple(Value x, int64_t axis, int64_t multiple) {
  axis = normalized_axis(axis, x.rank());
  Type padding = x.type();
  padding.shape[axis] = mod(0 - x.dim(axis), multiple);
  if (padding.shape[axis] == 0) return x;
  Shape shape = x.shape();
  shape[axis] = ceil_div(shape[axis], multiple) * multiple;
  return reshaped(concat({x, zeros(x.function(), padding)}, axis), shape);
}

}  // namespace onnxc::passes
