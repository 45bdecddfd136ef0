#pragma once

#include "compiler/ir/formula.h"

// What follows from the types and formats of a packed contraction's operands.

namespace onnxc::ir {

inline bool is_half(ElementType type) { return type == ElementType::f16 || type == ElementType::bf16; }
/// Of f16 or bf16.
double largest_finite(ElementType type);
/// The range that Quantize clips to.
double lowest_value(const Quantize& op);
double highest_value(const Quantize& op);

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

// Values of 5 or 6 bits would straddle words, so a record holds a plane of their low 4 bits, and then a plane of the
// rest. In both, byte b of a word has only rows that are b modulo 4. Shifts and masks thus join them into words of four
// whole bytes, which are those of a format of 8 bits. These are the rows in one column's first words, lowest bits
// first:
//
//     low 4 bits    | 0       4       | 1       5       | 2        6        | 3        7        |
//     1 high bit    | 0 4 8 12 ... 28 | 1 5 9 13 ... 29 | 2 6 10 14 ... 30  | 3 7 11 15 ... 31  |
//     2 high bits   | 0   4   8   12  | 1   5   9   13  | 2   6    10   14  | 3   7    11   15  |

inline constexpr int64_t low_plane_bits = 4;
inline bool is_split(int64_t bits) { return bits == 5 || bits == 6; }
/// The neighbouring rows that have their values, or the low bits of those, in one word.
inline int64_t rows_in_word(int64_t bits) { return 32 / (is_split(bits) ? low_plane_bits : bits); }
/// The fewest rows that fill whole words. A block is a multiple of that.
inline int64_t rows_in_group(int64_t bits) { return 32 / (is_split(bits) ? bits - low_plane_bits : bits); }

bool is_valid(const BlockFormat& format);
/// Where the parts of a record start, and its length, in words.
struct RecordLayout {
  int64_t zero_points;
  int64_t values;
  int64_t high_plane;  ///< Empty unless the values are split.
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
