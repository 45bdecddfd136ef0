#pragma once

#include <span>

#include "compiler/ir/function.h"

// The tables of DecisionTrees. Every test is `threshold < key` on unsigned integers, and chooses one of two siblings.
// The nodes are a vector of the keys' type, in which each pair of siblings has its fields interleaved:
//
//     | threshold | threshold | column | column | children | children | votes | votes |
//
// A node goes by the position of its threshold, so a step down is `children + (threshold < keys[column])`, without a
// branch. A leaf has the greatest threshold and is its own child, so further steps do no harm. Only a leaf's `votes`
// counts, which is a row of the votes. Each tree is two i32: its root, and the most steps from there to a leaf.
//
// Nothing checks at run time what the tables hold.

namespace onnxc::ir::trees {

enum Operand : uint8_t { keys, nodes, roots, votes };

/// From the position of a node.
constexpr int64_t threshold = 0;
constexpr int64_t column = 2;
constexpr int64_t children = 4;
constexpr int64_t vote_row = 6;
inline constexpr int64_t pair_words = 8;

Type type_of(const DecisionTrees& op, std::span<const Type* const> operands);
Value as_formulas(const DecisionTrees& op, const Values& operands);

}  // namespace onnxc::ir::trees
