#pragma once

#include "backends/gpu/kernels/thread_block.h"

// Matrix products out of shared memory, which contractions and attention have in common.

namespace onnxc::backends::gpu {

/// A row-major matrix of f32, f16 or bf16 in shared memory.
struct SharedMatrix {
  ElementType element = ElementType::f32;
  int64_t stride = 0;
  Value start;

  /// Rows are 16 bytes longer than `columns`, so that neighbouring ones lie in different banks.
  static SharedMatrix padded(ElementType element, int64_t columns) {
    return {element, columns + 128 / bit_width(element)};
  }

  [[nodiscard]] int64_t bytes(int64_t rows) const { return rows * stride * bit_width(element) / 8; }
  [[nodiscard]] Value at(const Value& row, const Value& column) const;
  [[nodiscard]] SharedMatrix from(const Value& row, const Value& column) const {
    return {element, stride, at(row, column)};
  }
  /// Rounds an f32 vector to the element type.
  void store(ThreadBlock& block, const Value& row, const Value& column, const Value& values) const;
};

/// A tile on its way from buffers to shared memory, in the registers of a block. All its loads start before any is
/// used.
class FetchedTile {
 public:
  using Visitor = std::function<void(const Value& row, const Value& column, const Value& vector)>;

  /// Neighbouring threads take neighbouring vectors of a row. `load` may be asked for rows beyond the last.
  FetchedTile(ThreadBlock& block, int64_t rows, int64_t columns, int64_t lanes,
              const std::function<Value(const Value& row, const Value& column)>& load);

  /// Over this thread's vectors.
  void for_each(const Visitor& visitor) const;
  void store(const SharedMatrix& target) const;

 private:
  struct Part {
    Value row;
    Value column;
    Value vector;
  };

  ThreadBlock& block_;
  int64_t rows_;
  std::vector<Part> parts_;
};

/// The f32 values of the f16 or bf16 pairs in a vector of i32.
Value widen_pairs(ThreadBlock& block, ElementType element, const Value& pairs);

/// The f32 sums of a tile, spread over the registers of a warp. They start as zeros.
class WarpTile {
 public:
  /// Neighbours in a row, which one thread holds.
  struct Run {
    Value row;
    Value column;
    Variable sums;
  };

  /// `rows` and `columns` are multiples of 16. Operands of f32 go to the ordinary multipliers, and narrow ones to the
  /// tensor cores. If `transposed`, the rows of the right operand are the columns of the tile.
  WarpTile(ThreadBlock& block, int64_t rows, int64_t columns, ElementType element, bool transposed = false);

  /// `depth` must be a multiple of this.
  static int64_t depth_step(ElementType element) { return element == ElementType::f32 ? vector_lanes : 16; }

  /// Every thread of the block must reach this.
  void add_product(const SharedMatrix& left, const SharedMatrix& right, int64_t depth);
  [[nodiscard]] const std::vector<Run>& runs() const { return runs_; }
  void store(const SharedMatrix& target) const;

 private:
  void step_with_multipliers(const SharedMatrix& left, const SharedMatrix& right, const Value& k);
  void step_with_tensor_cores(const SharedMatrix& left, const SharedMatrix& right, const Value& k);
  Value load_matrices(const std::function<Value(const Value& lane)>& row_address, bool transposed);
  void multiply_fragments(const Values& left, const Values& right);
  void emulate_fragments(const Values& left, const Values& right);

  ThreadBlock& block_;
  int64_t rows_;
  int64_t columns_;
  ElementType element_;
  bool transposed_;
  Value lane_;
  /// Row by row.
  std::vector<Run> runs_;
  int64_t runs_in_row_ = 0;
};

}  // namespace onnxc::backends::gpu
