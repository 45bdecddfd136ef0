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
  /// How many right operands there are.
  int64_t matrices = 1;
  /// Each run of a batch starts where that of the batch before ends, as with the groups of a convolution.
  bool adjacent_batches = false;

  /// The first element of a run, as a view: see compiler/ir/left_operand.h.
  ir::Expr run;
  /// Where a batch's first panel starts in the packed operand.
  ir::Expr weights_start;
  /// Where a row starts in the result.
  Dim result_start;
  ir::Expr epilogue;
};

ContractionForm contraction_form(const ir::Node& node);

}  // namespace onnxc::kernel
