#pragma once

#include <functional>
#include <span>

#include "compiler/ir/function.h"

// The types and the decompositions of Resample and SamplePoints.

namespace onnxc::ir {

Type type_of(const Resample& op, std::span<const Type* const> operands);
Type type_of(const SamplePoints& op, std::span<const Type* const> operands);

/// The operands that hold the tables of the k-th filtered axis of a Resample, or of the k-th spatial axis of a
/// SamplePoints.
inline size_t positions_operand(const Resample& /*op*/, size_t k) { return 1 + 2 * k; }
inline size_t positions_operand(const SamplePoints& /*op*/, size_t k) { return 2 + 2 * k; }
inline size_t weights_operand(const auto& op, size_t k) { return positions_operand(op, k) + 1; }

/// A table of SamplePoints is [G, points..., taps]. With the taps last, the thread that writes a point's entries is the
/// one that reads them.
inline std::span<const Dim> points_in_table(const Shape& table) {
  return std::span(table).subspan(1, table.size() - 2);
}

/// Whether each point of a SamplePoints has its own entries in the tables, and sums a small, constant number of terms.
bool has_fixed_terms(const Node& node);

/// A few taps are written out, which lets the sum fuse wherever element-wise work does.
Expr sum_over_taps(const Dim& taps, const std::function<Expr(const Dim& tap)>& term);

Value as_formulas(const Resample& op, const Values& operands);
Value as_formulas(const SamplePoints& op, const Values& operands, const Shape& shape);

}  // namespace onnxc::ir
