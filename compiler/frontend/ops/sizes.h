#pragma once

#include "compiler/frontend/ops/common.h"

// Sizes and axes that arrive as tensors. They become Dims: constant or symbolic where the tensor's elements are known,
// else new symbols. So one piece of code serves for constant, computed and run-time inputs.

namespace onnxc::frontend::ops {

inline constexpr Range any_size = {0, largest_dimension};
inline constexpr Range any_offset = {-largest_dimension, largest_dimension};

/// The elements of an integer tensor of fixed size. One outside `range` is an error. `what` names them in messages.
std::vector<Dim> sizes_in(Value list, std::string_view what, Range range = any_size);
/// The same for a tensor of one element.
Dim size_in(Value scalar, std::string_view what, Range range = any_size);
/// Elements beyond any possible dimension, such as the usual end of a slice, are clamped.
std::vector<Dim> offsets_in(Value list, std::string_view what);
/// Throws UserError unless the value is a constant of one element.
Scalar constant_in(Value value, std::string_view what);

/// A new symbol with the value of `size`, unless that is simple already. Formulas over run-time choices would
/// otherwise multiply out.
Dim named(ir::Function& function, const Dim& size, Range range = any_size);

/// A list of distinct axes of a tensor.
class Axes {
 public:
  /// A null list stands for all axes. Negative axes count from the end.
  Axes(ir::Function& function, Value list, int64_t rank);
  /// From the attribute "axes".
  Axes(const Op& op, int64_t rank);

  [[nodiscard]] int64_t count() const { return std::ssize(axes_); }
  /// The axes as listed, if they are all constant.
  [[nodiscard]] std::optional<Ints> fixed() const { return static_sizes(axes_); }
  /// 1 if the axis is in the list, else 0.
  [[nodiscard]] const Dim& has(int64_t axis) const { return listed_.at(axis); }

  /// For each axis of the tensor, the value that stands beside it in the list, or else its entry in `others`.
  [[nodiscard]] std::vector<Dim> spread(const std::vector<Dim>& values, const std::vector<Dim>& others,
                                        Range range = any_offset) const;
  /// For a list of one axis: the product of the sizes before it, its own size, and the product of those after it.
  [[nodiscard]] Shape around(const Shape& shape) const;
  /// `shape` without these axes.
  [[nodiscard]] Shape removed_from(const Shape& shape) const;
  /// `shape` with an axis of size 1 at each of these places.
  [[nodiscard]] Shape inserted_into(const Shape& shape) const;

 private:
  /// 1 if `axis` is not listed and `place` unlisted axes come before it.
  [[nodiscard]] Dim is_unlisted_number(int64_t axis, int64_t place) const;
  [[nodiscard]] Dim settled(const Dim& value, Range range) const;

  ir::Function* function_;
  std::vector<Dim> axes_;
  std::vector<Dim> listed_;
};

}  // namespace onnxc::frontend::ops
