#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/function.h"

// The rows of a tensor are numbered by one or two indices, such as a sequence and a position in it. Reshapes merge
// axes, so an index is a digit of an axis: in [batch * 12, length, 64], the sequence is axis 0 divided by 12.

namespace onnxc::passes {

struct RowIndex {
  int64_t axis = 0;
  Dim size;
  /// How far along the axis one step of the index goes.
  Dim stride = 1;
  bool operator==(const RowIndex&) const = default;
};

/// Where the indices lie in a shape.
struct Rows {
  Shape shape;
  std::vector<RowIndex> indices;
  bool operator==(const Rows&) const = default;

  [[nodiscard]] bool uses_axis(int64_t axis) const;
  [[nodiscard]] Shape sizes() const;
  /// The shape if the indices had these sizes.
  [[nodiscard]] Shape resized(const Shape& sizes) const;
  /// The same rows after a reshape, unless that cuts across an index.
  [[nodiscard]] std::optional<Rows> reshaped_to(const Shape& other) const;
};

/// Which of the rows numbered over `from` becomes each of those numbered over `to`.
struct RowChoice {
  Shape from;
  Shape to;
  /// For each index, its old values: i64, shaped as `to`, and in range. An empty one keeps the index as it is. With
  /// none at all, the choice is a slice of the one index.
  ir::Values tables;
  Dim start;
  Dim step = 1;
  /// If not empty, boolean and shaped as `to`. The rows at which it is false are zeros.
  ir::Value filled;
};

/// `value` broadcasts to `rows.resized(choice.from)`. The result is shaped `rows.resized(choice.to)`.
ir::Value take_rows(ir::Value value, const Rows& rows, const RowChoice& choice);

/// The greatest element in each row of a `value` that broadcasts to `rows.shape`. It broadcasts to `rows.sizes()`.
ir::Value greatest_in_rows(ir::Value value, const Rows& rows);

/// Shaped as `rows.shape`: the row-major number of each element's row.
ir::Value row_numbers(ir::Function& function, const Rows& rows);

/// The value of `index` at a place in its tensor.
Dim value_at(const RowIndex& index, const std::vector<Dim>& place, const Shape& shape);

}  // namespace onnxc::passes
