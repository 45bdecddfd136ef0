#pragma once

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "compiler/support/tensor.h"

namespace onnxc::interpreter {

using Sizes = std::vector<int64_t>;

/// Elements of a tensor in another arrangement: the one at `index` is at position `offset + dot(index, strides)`.
struct View {
  View() = default;
  /// All of `tensor`, as it is.
  View(Tensor tensor);

  [[nodiscard]] ElementType type() const { return base.type(); }
  [[nodiscard]] int64_t size() const { return element_count(shape); }
  /// Whether this is all of `base`, in order.
  [[nodiscard]] bool is_whole() const;

  [[nodiscard]] View transposed(std::span<const int64_t> order) const;
  /// Requires that the elements exist.
  [[nodiscard]] View sliced(int64_t axis, int64_t start, int64_t count, int64_t step = 1) const;
  [[nodiscard]] View broadcast(const Sizes& target) const;
  /// Nothing if that takes a copy.
  [[nodiscard]] std::optional<View> reshaped(const Sizes& target) const;

  Tensor base;
  int64_t offset = 0;
  Sizes shape;
  Sizes strides;
};

/// One position or one stride for each of several views.
using Positions = std::array<int64_t, 4>;

/// A loop that steps through several views at once.
struct JointAxis {
  int64_t size = 1;
  Positions strides{};
};

/// The fewest loops, outermost first and at least one, that step through views of one shape in row-major order.
std::vector<JointAxis> joint_axes(std::span<const View> views);
Positions offsets_of(std::span<const View> views);
void for_each_position(std::span<const JointAxis> axes, Positions start,
                       const std::function<void(const Positions&)>& body);

}  // namespace onnxc::interpreter
