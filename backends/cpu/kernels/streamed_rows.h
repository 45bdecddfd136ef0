#pragma once

#include "backends/cpu/kernels/contraction_parts.h"

namespace onnxc::backends::cpu {

/// A matrix product that reads the weights as they are stored, once for each block of rows, and sums over the whole
/// depth at once. It serves few rows, and any number of rounded ones. A task is a block of rows by a part of the
/// panels.
class StreamedRows : public ContractionParts {
 public:
  using ContractionParts::ContractionParts;

  /// 1 or 0, perhaps only at run time.
  [[nodiscard]] Dim is_chosen() const { return right_.streams_rows(); }
  [[nodiscard]] Dim tasks() const { return form_.batches * row_blocks() * parts(); }
  void generate();

 private:
  [[nodiscard]] Dim row_blocks() const { return ceil_div(form_.rows, right_.block_rows()); }
  [[nodiscard]] Dim parts() const;
  /// Rows count from the first of the block.
  kernel::Value stored_row(const kernel::Value& row);
  kernel::Value ready_row(const kernel::Value& row);
  void multiply_part(const kernel::Value& first_panel, const kernel::Value& end_panel);
  /// With the first `count` of two panels.
  void multiply_panels(const kernel::Value& first, const kernel::Value& second, const kernel::Value& count);

  kernel::Value prepared_;
  kernel::Value sums_;
  // Of the current task.
  kernel::Values weights_;
  kernel::Value first_row_;
  kernel::Value rows_;
};

}  // namespace onnxc::backends::cpu
