#pragma once

#include "compiler/ir/function.h"

// A *view* is a formula that only chooses where to read: a load, a zero, or a select between views. Its last axis
// consists of *runs* of equal length, each of which is zeros or lies in one piece in memory. A contraction finds its
// rows through pointers, so it reads a view without a copy: a concatenation, a slice, a padded or enlarged image, a
// lookup of rows, or a transpose that leaves the last axis last.

namespace onnxc::ir {

/// The length of the longest runs, if the formula is a view. Only one run of the whole axis may be shorter than
/// `least`.
std::optional<Dim> longest_run(const Compute& view, int64_t least = 1);

/// Whether a step of loop index `index` changes no choice of `view`, and moves all its loads by `stride`.
bool has_stride(const Expr& view, int64_t index, const Dim& stride);

/// Of a contraction, as a view of its operands. `first` is the type of the first of those.
Compute left_operand(const Operation& contraction, const Type& first);
inline Compute left_operand(const Node& node) { return left_operand(node.operation(), node.operand(0).type()); }
void set_left_operand(Operation& contraction, const Compute& view);

}  // namespace onnxc::ir
