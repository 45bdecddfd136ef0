#pragma once

#include "compiler/ir/formula.h"

// What follows from the types and formats of a packed contraction's operands.

namespace onnxc::ir {

inline bool is_half(ElementType type) { return type == ElementType::f16 || type == ElementType::bf16; }
/// Of f16 or bf16.
double largest_finite(ElementType type);

/// For a right operand that went through Pack.
bool can_contract(ElementType left, ElementType right);
inline int64_t elements_in_word(ElementType left) { return 32 / bit_width(left); }
inline ElementType sum_type(ElementType left) {
  return left == ElementType::f64 ? left : is_float(left) ? ElementType::f32 : ElementType::i32;
}

/// The entries of a codebook.
inline constexpr int64_t level_count = 16;
/// The entry for an unsigned `code`, as f32.
Expr level_at(const std::vector<double>& levels, const Expr& code);

bool is_valid(const BlockFormat& format);
/// Where the parts of a record start, and its length, in words.
struct RecordLayout {
  int64_t zero_points;
  int64_t values;
  int64_t words;
};
RecordLayout layout_of(const BlockFormat& format);
/// What PackBlocks makes of a [depth, columns] matrix.
Type blocks_type(const BlockFormat& format, const Dim& depth, const Dim& columns);

/// The word at the index of `formula` in the result of PackBlocks on `operands`.
Expr block_word(Formula& formula, const BlockFormat& format, const Values& operands);
/// The f32 element at a row and a column of such a matrix. `read` loads the word at a position.
Expr block_element(const BlockFormat& format, const Dim& depth, const std::function<Expr(const Expr&)>& read,
                   const Dim& row, const Expr& column);

}  // namespace onnxc::ir
