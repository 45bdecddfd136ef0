#pragma once

#include "backends/gpu/kernels/shared_matrix.h"

// Matrix products out of shared memory, which contractions and attention have in common.

namespace onnxc::backends::gpu {

/// The f32 or i32 sums of a tile, spread over the registers of a warp. They start as zeros.
class WarpTile {
 public:
  /// Neighbours in a row, which one thread holds.
  struct Run {
    Value row;
    Value column;
    Variable sums;
  };

  /// `rows` and `columns` are multiples of 16. Operands of f32 go to the ordinary multipliers, and those of f16, bf16
  /// and i8 to the tensor cores. If `transposed`, the rows of the right operand are the columns of the tile.
  WarpTile(ThreadBlock& block, int64_t rows, int64_t columns, ElementType element, bool transposed = false);

  /// The elements that one step takes of each row: a chunk, or two on tensor cores.
  static int64_t depth_step(ElementType element) {
    return lanes_in_chunk(element) * (element == ElementType::f32 ? 1 : 2);
  }

  /// Every thread of the block must reach this. `depth` is a whole number of steps.
  void add_product(const SharedMatrix& left, const SharedMatrix& right, int64_t depth);

  /// A step on tensor cores, in parts. A fragment is four i32, for 16 rows or columns of the tile.
  Values left_fragments(const SharedMatrix& left, const Value& step);
  Values right_fragments(const SharedMatrix& right, const Value& step);
  /// Every thread of the block must reach this.
  void add_product(const Values& left, const Values& right);

  /// Row by row.
  [[nodiscard]] const std::vector<Run>& runs() const { return runs_; }
  void store(const SharedMatrix& target) const;
  void clear() const;

 private:
  void step_with_multipliers(const SharedMatrix& left, const SharedMatrix& right, const Value& step);
  Value load_matrices(const std::function<Value(const Value& lane)>& row_address, bool transposed);
  void emulate_product(const Values& left, const Values& right);

  ThreadBlock& block_;
  int64_t rows_;
  int64_t columns_;
  ElementType element_;
  Base sum_base_;
  bool transposed_;
  Value lane_;
  std::vector<Run> runs_;
  int64_t runs_in_row_ = 0;
};

/// Two f32 lanes, rounded to f16 or bf16, as the i32 that a fragment holds.
Value packed_pair(ThreadBlock& block, ElementType element, const Value& pair);

}  // namespace onnxc::backends::gpu
