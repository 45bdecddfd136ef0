#pragma once

#include "backends/gpu/kernels/thread_block.h"
#include "backends/kernel/contraction_form.h"

namespace onnxc::backends::gpu {

/// The operands of a PackedMatMul or a PackedConv as formulas, over the batch index of its form. Both are read along
/// the depth, in pieces of `lanes` elements. Each tap is padded with zeros to a whole number of pieces.
class ContractionOperands {
 public:
  /// Lane `lane` of piece `piece`, which must exist. A kernel that takes `together` neighbouring pieces in a step, and
  /// gives the piece as `step * together + within`, finds the tap from the step alone where it can.
  struct Place {
    int64_t lanes = 1;
    Dim step;
    int64_t together = 1;
    Dim within;
    Dim lane;
  };

  ContractionOperands(const ir::Node& node, const KernelOptions& options);

  [[nodiscard]] const kernel::ContractionForm& form() const { return form_; }
  [[nodiscard]] const std::optional<ir::BlockFormat>& format() const { return format_; }
  /// The elements in a tap, and the pieces in all.
  [[nodiscard]] const Dim& depth() const { return depth_; }
  [[nodiscard]] Dim pieces(int64_t lanes) const { return form_.taps * ceil_div(depth_, lanes); }
  /// The type of both operands in a product of tiles.
  [[nodiscard]] ElementType multiplied_type() const { return multiplied_type_; }
  /// f32 or i32.
  [[nodiscard]] ElementType sum_type() const;

  /// The left operand as a matrix, if the product has a prologue.
  [[nodiscard]] const std::optional<ir::Compute>& prologue() const { return prologue_; }
  /// From now on, left() reads the result of the prologue from this operand.
  void read_prologue_from(int64_t operand);
  /// Makes the formulas safe, as ThreadBlock::bounded() does.
  void bound(ThreadBlock& block);

  [[nodiscard]] ir::Expr left(const Dim& row, const Place& place) const;
  [[nodiscard]] ir::Expr right(int64_t matrix, const Dim& column, const Place& place) const;

  /// The epilogue, in which each accumulator is sum(), for the generator to define.
  [[nodiscard]] ir::Expr epilogue() const;
  [[nodiscard]] ir::Expr sum(int64_t matrix) const;

 private:
  /// `element` is given a tap and a position in it.
  ir::Expr at_place(const Place& place, const std::function<ir::Expr(const Dim&, const Dim&)>& element) const;

  const ir::Node* node_;
  kernel::ContractionForm form_;
  std::optional<ir::BlockFormat> format_;
  std::optional<ir::Compute> prologue_;
  Dim depth_;
  ElementType multiplied_type_;
};

}  // namespace onnxc::backends::gpu
