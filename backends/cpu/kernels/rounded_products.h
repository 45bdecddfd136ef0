#pragma once

#include "backends/cpu/kernels/microkernel.h"
#include "backends/kernel/contraction_form.h"

namespace onnxc::backends::cpu {

/// The left operand of a contraction on 16-bit integers, and its products with panels of rounded weights.
///
/// Rounding is this kernel's way of packing its rows: they go from wherever they lie into a thread's cache, at half the
/// size, so the integers are never a tensor of their own. A tile of `height` rows takes a *slot* of scratch space,
/// which has for each block:
///
///     the unit of each row | the words of row 0 | those of row 1 | ...
class RoundedProducts {
 public:
  RoundedProducts(kernel::Builder& builder, const kernel::ContractionForm& form, const ir::BlockFormat& format,
                  const CpuTarget& target, Microkernels& microkernels, int64_t height);

  /// The form that the multiplications see: a tap is a block, and its depth counts words.
  [[nodiscard]] kernel::ContractionForm in_blocks() const;
  [[nodiscard]] int64_t slot_words() const { return blocks_ * block_words_; }

  /// Fills a slot from the first `count` rows of a table, which is as in a TileProduct.
  void round(const kernel::Value& row_table, const kernel::Value& table_stride, const kernel::Value& first,
             const kernel::Value& count, const kernel::Value& slot) const;
  /// As Microkernels::call, with f32 sums. Of `product`, `first` and `taps` count blocks, and the rows are not used.
  void multiply(const RowTiles& tiles, const kernel::Value& height, const kernel::Value& slot,
                const TileProduct& product) const;
  /// For a reduction of one block: the f32 sums of each row and vector of columns, in registers.
  [[nodiscard]] kernel::Values multiply_in_registers(int64_t rows, const kernel::Value& slot,
                                                     const kernel::Value& weights) const;

  /// For slots of one row, which have a table after them.
  [[nodiscard]] int64_t row_words() const;
  void round_row(const kernel::Value& row, const kernel::Value& slot) const;
  /// Stores the sums of such a row with whole panels, side by side.
  void multiply_row(const kernel::Value& slot, const kernel::Values& panels, const kernel::Value& sums) const;

 private:
  kernel::Builder& builder_;
  const kernel::ContractionForm& form_;
  const Microkernel& microkernel_;
  Microkernels& microkernels_;
  int64_t lanes_;
  int64_t height_;
  int64_t steps_;
  int64_t blocks_;
  /// Of a slot.
  int64_t block_words_;
};

}  // namespace onnxc::backends::cpu
