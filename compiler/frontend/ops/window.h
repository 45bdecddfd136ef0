#pragma once

#include "compiler/frontend/ops/common.h"

namespace onnxc::frontend::ops {

/// How a kernel slides over the spatial axes in convolution and pooling.
struct Window {
  /// Reads the attributes strides, dilations and pads. Leaves `places` empty.
  Window(const Op& op, Shape kernel_shape);
  /// Also follows auto_pad, and counts the places over an input of these spatial sizes. `rounds_up` is ceil_mode.
  Window(const Op& op, Shape kernel_shape, const Shape& sizes, bool rounds_up = false);

  [[nodiscard]] int64_t rank() const { return std::ssize(kernel); }
  /// From the first tap to the last, inclusive.
  [[nodiscard]] Dim span(int64_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  /// Where in the unpadded input a tap of the window at `place` falls.
  [[nodiscard]] Index source(const Index& place, const Index& tap) const;
  /// The window that slides as this one does along `axis`, and leaves the other axes of these sizes as they are.
  [[nodiscard]] Window along(int64_t axis, const Shape& sizes) const;

  Shape kernel;
  Ints strides;
  Ints dilations;
  std::vector<Dim> before;
  std::vector<Dim> after;
  Shape places;
};

std::string_view auto_pad(const Op& op);

/// The weights of a convolution, checked against the attribute kernel_shape if there is one.
Value with_kernel_shape(const Op& op, Value weights);

/// ONNX's Conv without its bias.
Value convolve(const Op& op, Value x, Value weights);

}  // namespace onnxc::frontend::ops
