#pragma once

#include "backends/gpu/kernels/thread_block.h"
#include "backends/kernel/contraction_form.h"

namespace onnxc::backends::gpu {

/// Reads the operands of a PackedMatMul or a PackedConv as two matrices, with zeros beyond their edges. The batch must
/// be bound.
class ContractionOperands {
 public:
  /// A place along the depth.
  struct Step {
    Value tap;
    Value within;
    Value exists;
  };

  ContractionOperands(ThreadBlock& block, const kernel::ContractionForm& form);

  /// What weights() gives: neighbours in a row, or for quantized weights, in a column. One of the two is 1.
  [[nodiscard]] int64_t column_lanes() const { return format_ ? 1 : 128 / bit_width(loaded_type()); }
  [[nodiscard]] int64_t depth_lanes() const { return format_ ? 32 / format_->bits : 1; }
  /// Narrow floats come in pairs, as i32.
  [[nodiscard]] ElementType loaded_type() const;
  /// The type to which both operands are rounded for a product of tiles.
  [[nodiscard]] ElementType multiplied_type() const;

  /// Position `k`, when each tap takes `tap_length` positions.
  Step step_at(const Value& k, const Dim& tap_length);
  Value left(const Value& row, const Step& step, int64_t lanes);
  Value weights(const Step& step, const Value& column);
  /// The result of weights() as f32.
  Value widened(const Value& weights);

 private:
  Value load_panel(const Step& step, const Value& column);
  Value dequantize_word(const Step& step);

  ThreadBlock& block_;
  const kernel::ContractionForm& form_;
  std::optional<ir::BlockFormat> format_;
};

}  // namespace onnxc::backends::gpu
