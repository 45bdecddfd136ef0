#pragma once

#include "backends/cpu/right_operand.h"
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
  kernel::Value operand_at(int64_t k, const ir::Expr& position);
  /// Whether a panel has no padding.
  kernel::Value is_whole(const kernel::Value& panel);
  /// The epilogue, with the sum as an element of the extra operand, and that load.
  std::pair<ir::Expr, ir::Expr> epilogue_of(const kernel::Value& sums);
  /// Applies the epilogue to the sums of some rows with a panel, while they are in the first-level cache.
  void finish_rows(const kernel::Value& first_row, const kernel::Value& count, const kernel::Value& panel,
                   const kernel::Value& sums, int64_t sums_stride);

  kernel::Frame& frame_;
  kernel::Builder& builder_;
  const CpuTarget& target_;
  kernel::FormulaEmitter emitter_;
  kernel::ContractionForm form_;
  RightOperand right_;
};

}  // namespace onnxc::backends::cpu
