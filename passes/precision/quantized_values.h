#pragma once

#include <optional>

#include "compiler/ir/function.h"

// The parts of a Dequantize or a Center, as the lowering of products wants them. These may add nodes, which the next
// sweep removes if they stay unused.

namespace onnxc::passes {

/// `(values - zero_point) * scale`, on 8-bit values. The other two have the same rank and broadcast; each may be null.
/// The zero point has the type of the values, and the scale is f32.
struct Quantized {
  ir::Value values;
  ir::Value zero_point;
  ir::Value scale;

  /// Whether all positions along `axis` have one zero point and one scale.
  [[nodiscard]] bool is_uniform_along(int64_t axis) const;
  /// As `type`, which must hold the differences.
  [[nodiscard]] ir::Value centered(ElementType type) const;
};

/// For a Center, or a Dequantize of bytes without blocks.
std::optional<Quantized> as_quantized(ir::Value value);
/// The same numbers, with values of the 8-bit `type`.
Quantized with_type(const Quantized& x, ElementType type);

/// A Dequantize of a matrix of integers, with a scale and any zero point for each block.
struct Blocks {
  ir::Dequantize op;
  ir::Values operands;

  /// Those that a value needs.
  [[nodiscard]] int64_t bits() const { return op.bits != 0 ? op.bits : bit_width(operands.front().element()); }
};
/// Also for a matrix that has one scale for each column, whose blocks are then along axis 0.
std::optional<Blocks> as_blocks(ir::Value matrix);

/// Swaps the axes of a matrix, undoing a Transpose rather than adding another.
ir::Value flipped(ir::Value matrix);
/// Pads with zeros to a multiple of `multiple`, in a way that is quick at compile time too.
ir::Value padded_to_multiple(ir::Value x, int64_t axis, int64_t multiple);

}  // namespace onnxc::passes
