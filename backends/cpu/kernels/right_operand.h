#pragma once

#include "backends/cpu/kernels/microkernel.h"
#include "backends/cpu/kernels/rounded_products.h"
#include "backends/kernel/contraction_form.h"

namespace onnxc::backends::cpu {

/// The packed operand of a contraction, in whichever form it is stored, and the code that reads that form.
/// A step is one word of the left operand: a row of the matrix, or for integers two or four.
class RightOperand {
 public:
  /// On Zen 3, two streams draw a third more from memory than one, and prefetch instructions a fifth less.
  static constexpr int64_t streams = 2;

  RightOperand(kernel::Frame& frame, const kernel::ContractionForm& form, const CpuTarget& target,
               Microkernels& microkernels);

  /// That of the tiles.
  [[nodiscard]] const Microkernel& microkernel() const {
    return target_.microkernel_for(is_rounded() ? ElementType::i16 : left_);
  }
  /// Whether both operands are rounded to 16-bit integers, so that tiles go through rounded().
  [[nodiscard]] bool is_rounded() const;
  [[nodiscard]] RoundedProducts rounded(int64_t height) const;
  /// Whether it is stored narrower than the tiles read it, so that those need expand().
  [[nodiscard]] bool is_compact() const { return format_ ? !is_rounded() : bit_width(element_) < bit_width(left_); }
  /// The steps that are stored together, and their bytes in one panel.
  [[nodiscard]] int64_t block_steps() const { return format_ ? format_->block / (is_rounded() ? 2 : 1) : 1; }
  [[nodiscard]] int64_t block_bytes() const;
  /// How many of those a panel has.
  [[nodiscard]] Dim blocks() const;
  /// The address of a step, which starts a block, in a panel of the matrix at `start`.
  kernel::Value at(const kernel::Value& start, const kernel::Value& panel, const kernel::Value& step) const;
  /// Writes `steps` of one panel, rounded up to whole blocks, as the words that a tile reads.
  void expand(const kernel::Value& from, const kernel::Value& steps, const kernel::Value& to) const;

  /// 1 if the rows are better taken through multiply_rows() than through tiles, else 0.
  [[nodiscard]] Dim streams_rows() const;
  /// How many such rows go through a panel while it is in the cache, and how many in one call.
  [[nodiscard]] int64_t block_rows() const;
  [[nodiscard]] int64_t rows_together() const;
  /// The words of scratch space that prepare_row() fills; 0 if multiply_rows() takes a row as it is.
  [[nodiscard]] Dim prepared_words() const;
  void prepare_row(const kernel::Value& row, const kernel::Value& prepared) const;
  /// Stores the sums of rows with whole panels, which it unpacks in registers. A row of `sums` is `streams` panels
  /// wide.
  void multiply_rows(const kernel::Values& rows, const kernel::Values& panels, const kernel::Value& sums) const;

 private:
  /// Calls the routine for `purpose` and this form, which is made from `body` the first time.
  void call(const std::string& purpose, const kernel::Values& arguments, const Microkernels::Body& body) const;

  kernel::Frame& frame_;
  const kernel::ContractionForm& form_;
  const CpuTarget& target_;
  Microkernels& microkernels_;
  ElementType left_;
  ElementType element_;
  std::optional<ir::BlockFormat> format_;
  /// That of multiply_rows().
  const Microkernel* row_microkernel_;
  /// What prepare_row() rounds to: 8 or 16 bits, or 32 for floats as they are.
  int64_t left_bits_ = 32;
};

}  // namespace onnxc::backends::cpu
