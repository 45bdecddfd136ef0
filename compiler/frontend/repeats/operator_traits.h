#pragma once

#include <cstddef>

#include "compiler/frontend/model.h"

/// The little that repeat detection knows about operators. Only is_commutative() and is_repeatable() bear on what a
/// model computes; the rest decide where blocks begin and end.
namespace onnxc::frontend {

/// Whether swapping its two operands leaves every bit of the result as it is.
bool is_commutative(const Node& node);

/// Whether the same operands always give the same results.
bool is_repeatable(const Node& node);

/// Shape and Size.
bool reads_only_shape(const Node& node);

/// Whether exporters use the operator to compute shapes or to prepare weights.
bool is_bookkeeping(const Node& node);

/// Whether its result can be far larger than its operands.
bool can_grow(const Node& node);

/// Matrix products and convolutions, which take what follows them as an epilogue.
bool is_contraction(const Node& node);

/// Whether the operand holds axes or a shape, which other compilers need as a constant.
bool decides_shape(const Node& node, size_t operand);

inline bool is_standard(const Node& node, std::string_view op_type) {
  return node.domain.empty() && node.op_type == op_type;
}

}  // namespace onnxc::frontend
