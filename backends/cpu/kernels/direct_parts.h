#pragma once

#include <functional>

#include "backends/cpu/kernels/microkernel.h"
#include "backends/kernel/formula_emitter.h"

namespace onnxc::backends::cpu {

/// The values that a loop index takes.
struct IndexRange {
  int64_t index = 0;
  kernel::Value first;
  kernel::Value count;
};

/// What the generators of DirectMatMul and PlanarConv share. Counts and strides are in elements of the operands' type.
class DirectParts {
 public:
  using Value = kernel::Value;

  /// Vectors are no longer than `longest_vector` needs.
  DirectParts(kernel::Frame& frame, const CpuTarget& target, Microkernels& microkernels,
              int64_t longest_vector = largest_dimension);

 protected:
  /// Where the register that starts at a column of a block lies, from the start of the block's row.
  using ColumnPlace = std::function<Value(const Value& column)>;

  Value size(const Dim& dim) { return frame_.size(dim); }
  Value scratch(const Dim& count) { return frame_.scratch(count, vector_.base); }
  [[nodiscard]] Value at(const Value& pointer, const Value& count) const {
    return offset(pointer, count, vector_.base);
  }
  [[nodiscard]] Dim padded(const Dim& count) const { return ceil_div(count, lanes_) * lanes_; }
  [[nodiscard]] int64_t element_size() const { return bytes_of(vector_.base); }

  /// Binds the index to each stretch of the range, of up to `widest` lanes, and tells `body` where in the range it is.
  void for_each_vector(const IndexRange& range, int64_t widest, const std::function<void(Value)>& body);
  /// The current stretch of `element`, with zeros in the lanes past the end.
  Value whole_register(const ir::Expr& element);

  /// Evaluates a block of at most `most_rows` rows into scratch space, in whole registers. If the element is
  /// contiguous down the columns, it is transposed on the way, and the rows too are rounded up to whole registers.
  void copy_block(const ir::Expr& element, const IndexRange& rows, const Dim& most_rows, const IndexRange& columns,
                  const Value& to, const Value& row_stride, const ColumnPlace& place = std::identity());
  /// Runs the microkernel on one tile of rows and `columns` columns, which are rounded up to whole registers. Whole
  /// panels come first, and narrower tiles take the rest.
  void multiply(const RowTiles& tiles, const Value& height, int64_t panel, const Value& columns,
                const TileProduct& product, const ColumnPlace& place = std::identity());
  /// Likewise for the whole panels among `columns`, whose sums go straight to the result, from `start` on and in rows
  /// `stride` apart. Returns how many columns that were.
  Value multiply_into_result(const RowTiles& tiles, const Value& height, int64_t panel, const Value& columns,
                             TileProduct product, const Value& start, const Dim& stride,
                             const ColumnPlace& place = std::identity());
  /// Applies the epilogue to one row of sums, and stores it. `start` is the position of the row in the result.
  void finish_row(const ir::Expr& epilogue, const Dim& start, const IndexRange& columns, const Dim& extent,
                  const Value& sums);

  kernel::Frame& frame_;
  kernel::Builder& builder_;
  const CpuTarget& target_;
  const Microkernel& microkernel_;
  int64_t lanes_;
  kernel::Type vector_;
  kernel::FormulaEmitter emitter_;

 private:
  void copy_row(const ir::Expr& element, const IndexRange& columns, const Value& to, const ColumnPlace& place);
  void transpose_strip(const Value& from, const Value& from_stride, const Value& count, const Value& to,
                       const Value& to_stride);

  Microkernels& microkernels_;
};

/// The fewest equal parts of at most `most` that `count` falls into have this size. It is at least 1.
inline Dim even_part(const Dim& count, const Dim& most) {
  return max(ceil_div(count, max(ceil_div(count, most), 1)), 1);
}

/// Each writes the kernel for the frame's node, and fills in its launch.
void generate_direct_matmul(kernel::Frame& frame, const CpuTarget& target, Microkernels& microkernels);
void generate_planar_conv(kernel::Frame& frame, const CpuTarget& target, Microkernels& microkernels);

}  // namespace onnxc::backends::cpu
