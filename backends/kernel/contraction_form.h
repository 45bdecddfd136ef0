#pragma once

#include "compiler/ir/function.h"

namespace onnxc::kernel {

/// A PackedMatMul or a PackedConv as independent matrix products, in which each row of the left operand is made of
/// `taps` contiguous runs of `depth` words of 32 bits: floats, or several integers each. Positions count elements.
/// The formulas are over the indices below.
struct ContractionForm {
  enum Index : int64_t { batch, row, column, tap };

  Dim batches;
  Dim rows;
  Dim columns;
  int64_t taps = 1;
  Dim depth;
  int64_t panel = 0;

  /// Where a run starts in the left operand, and whether it exists rather than being padding.
  Dim run_start;
  ir::Expr run_exists;
  /// Where a batch's first panel starts in the packed operand.
  Dim weights_start;
  /// Where a row starts in the result.
  Dim result_start;
  ir::Expr epilogue;
};

ContractionForm contraction_form(const ir::Node& node);

}  // namespace onnxc::kernel
