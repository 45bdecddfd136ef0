#pragma once

#include "backends/gpu/kernels/thread_block.h"

namespace onnxc::backends::gpu {

/// A row-major matrix in shared memory. The same chunk of eight neighbouring rows must lie in different banks, for
/// ldmatrix and for the lanes that read a row each. Rows are therefore either padded, or swizzled: the number of each
/// chunk is xored with a key that follows from its row. With four chunks in a row, the keys are 0 0 1 1 2 2 3 3.
struct SharedMatrix {
  ElementType element = ElementType::f32;
  int64_t stride = 0;
  bool is_swizzled = false;
  Value start;

  static SharedMatrix padded(ElementType element, int64_t columns) {
    return {element, columns + lanes_in_chunk(element)};
  }
  /// `chunks` is 4 or 8.
  static SharedMatrix swizzled(ElementType element, int64_t chunks) {
    return {element, chunks * lanes_in_chunk(element), true};
  }

  [[nodiscard]] int64_t bytes(int64_t rows) const { return rows * stride * bit_width(element) / 8; }
  /// Not for a swizzled matrix.
  [[nodiscard]] Value at(const Value& row, const Value& column) const;
  [[nodiscard]] Value chunk_at(const Value& row, const Value& chunk) const;
  /// Of a swizzled matrix, only whole rows from a multiple of 8 on.
  [[nodiscard]] SharedMatrix from(const Value& row, const Value& column = 0) const {
    return placed_at(at(row, column));
  }
  [[nodiscard]] SharedMatrix placed_at(const Value& memory) const { return {element, stride, is_swizzled, memory}; }
};

}  // namespace onnxc::backends::gpu
