#pragma once

#include "backends/cpu/kernels/right_operand.h"
#include "backends/kernel/formula_emitter.h"

namespace onnxc::backends::cpu {

/// What the ways of generating a contraction share.
class ContractionParts {
 public:
  ContractionParts(kernel::Frame& frame, const CpuTarget& target, Microkernels& microkernels);

  /// Fills in the operations and the cycles.
  void estimate(KernelLaunch& launch) const;

 protected:
  kernel::Value size(const Dim& dim) { return frame_.size(dim); }
  [[nodiscard]] Dim panels() const { return ceil_div(form_.columns, form_.panel); }
  /// Where each right operand starts, for the current batch.
  kernel::Values matrices();
  /// Where the run at the current indices starts. Padding is read from `zeros`.
  kernel::Value run_start(const kernel::Value& zeros = {});
  /// Whether a panel has no padding.
  kernel::Value is_whole(const kernel::Value& panel);
  /// The epilogue, with the sums as elements of the extra operand, and the load of the first. Those of a second matrix
  /// lie `gap` further on.
  std::pair<ir::Expr, ir::Expr> epilogue_of(const kernel::Value& sums, int64_t gap = 0);
  /// Applies the epilogue to the sums of some rows with a panel, while they are in the first-level cache.
  void finish_rows(const kernel::Value& first_row, const kernel::Value& count, const kernel::Value& panel,
                   const kernel::Value& sums, int64_t sums_stride, int64_t gap);

  kernel::Frame& frame_;
  kernel::Builder& builder_;
  const CpuTarget& target_;
  kernel::FormulaEmitter emitter_;
  kernel::ContractionForm form_;
  RightOperand right_;

 private:
  kernel::Value operand_at(int64_t k, const ir::Expr& position);
};

}  // namespace onnxc::backends::cpu
