#pragma once

#include "backends/cpu/kernels/direct_parts.h"

namespace onnxc::backends::cpu {

/// A DirectMatMul as independent products of matrices. The formulas are over the indices below. Batch axes along which
/// the right operand stays the same count as rows.
struct DirectForm {
  enum Index : int64_t { batch, row, column, step };

  explicit DirectForm(const ir::Node& node);

  Dim batches;
  Dim rows;
  Dim columns;
  Dim depth;
  ir::Expr left;
  ir::Expr right;
  ir::Expr epilogue;
  /// Where a row starts in the result.
  Dim result_start;
};

/// Up to so many rows, packing the right operand costs more than the microkernel gains.
inline constexpr int64_t most_few_rows = 8;

// The ways to run it. Each adds its tasks to the launch times `used`, which is 0 or 1.

/// For few rows or few columns, if both operands lie along the sum: dot products, with vectors along the sum.
void generate_dot_products(kernel::Frame& frame, const CpuTarget& target, Microkernels& microkernels,
                           const DirectForm& form, const Dim& used);
/// For few rows or a tiny right operand, whose rows are scaled and added up: AXPY, with vectors along the columns.
void generate_scaled_rows(kernel::Frame& frame, const CpuTarget& target, Microkernels& microkernels,
                          const DirectForm& form, const Dim& used);

}  // namespace onnxc::backends::cpu
