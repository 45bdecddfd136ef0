#include "compiler/frontend/ops/window.h"

#include <algorithm>

#include "compiler/ir/infer.h"
#include "compiler/support/text.h"

namespace onnxc::frontend::ops {
namespace {

/// Far above any real stride or padding, and low enough that products of a few do not overflow.
constexpr int64_t largest_setting = int64_t{1} << 24;

Ints settings(const Op& op, std::string_view name, int64_t count, int64_t least) {
  Ints values = op.attribute(name, Ints());
  if (values.empty()) values.assign(count, least);
  if (std::ssize(values) != count)
    fail("attribute {} must have {}, not {}", quote(name), counted(count, "value"), values.size());
  for (const int64_t value : values) {
    if (value < least || value > largest_setting)
      fail("attribute {} has the value {}, which is out of range", quote(name), value);
  }
  return values;
}

}  // namespace

std::string_view auto_pad(const Op& op) {
  const std::string_view mode = op.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""});
  return mode.empty() ? "NOTSET" : mode;
}

Window::Window(const Op& op, Shape kernel_shape)
    : kernel(std::move(kernel_shape)),
      strides(settings(op, "strides", rank(), 1)),
      dilations(settings(op, "dilations", rank(), 1)) {
  for (const Dim& size : kernel) require_at_most(op.function(), 1, size, "the kernel must not be empty");
  // Some exporters write pads beside auto_pad, which wins.
  const bool padded = op.find<Ints>("pads") != nullptr;
  const Shape pads =
      auto_pad(op) == "NOTSET" && padded ? to_shape(settings(op, "pads", 2 * rank(), 0)) : Shape(2 * rank(), 0);
  before = axes_of(pads, 0, rank());
  after = axes_of(pads, rank());
}

Window::Window(const Op& op, Shape kernel_shape, const Shape& sizes, bool rounds_up)
    : Window(op, std::move(kernel_shape)) {
  if (sizes.size() != kernel.size())
    fail("a kernel of {} does not fit an input of {}", to_string(kernel), to_string(sizes));
  const std::string_view mode = auto_pad(op);
  for (int64_t axis = 0; axis < rank(); ++axis) {
    const Dim& size = sizes[axis];
    const int64_t stride = strides[axis];
    if (mode.starts_with("SAME")) {
      places.push_back(ceil_div(size, stride));
      const Dim total = max((places.back() - 1) * stride + span(axis) - size, 0);
      before[axis] = mode == "SAME_UPPER" ? floor_div(total, 2) : ceil_div(total, 2);
      after[axis] = total - before[axis];
      continue;
    }
    // Rounding up may add a window, but not one that starts beyond the input.
    const Dim padded = size + before[axis] + after[axis] + (rounds_up ? stride - 1 : 0);
    require_at_most(op.function(), span(axis), padded + stride, "the kernel is larger than the padded input");
    const Dim count = window_count(padded, kernel[axis], stride, dilations[axis]);
    places.push_back(rounds_up ? min(count, ceil_div(size + before[axis], stride)) : count);
  }
}

Index Window::source(const Index& place, const Index& tap) const {
  Index index;
  for (int64_t axis = 0; axis < rank(); ++axis) {
    index.push_back(place[axis] * strides[axis] + tap[axis] * dilations[axis] - before[axis]);
  }
  return index;
}

Window Window::along(int64_t axis, const Shape& sizes) const {
  Window single = *this;
  for (int64_t other = 0; other < rank(); ++other) {
    if (other == axis) continue;
    single.kernel[other] = single.strides[other] = single.dilations[other] = 1;
    single.before[other] = single.after[other] = 0;
    single.places[other] = sizes[other];
  }
  return single;
}

Value with_kernel_shape(const Op& op, Value weights) {
  const auto* kernel = op.find<Ints>("kernel_shape");
  if (kernel == nullptr) return weights;
  return with_shape(weights, joined(axes_of(weights.shape(), 0, 2), to_shape(*kernel)),
                    "the weights must match kernel_shape");
}

Value convolve(const Op& op, Value x, Value weights) {
  require_rank_at_least(x, 3);
  if (weights.rank() != x.rank())
    fail("weights {} must have the rank of the input {}", weights.type().to_string(), x.type().to_string());
  const int64_t groups = op.attribute("group", 1);
  if (groups < 1) fail("attribute \"group\" must be positive, but is {}", groups);
  weights = with_kernel_shape(op, weights);
  x = with_shape(x, replacing(x.shape(), 1, weights.dim(1) * groups), "the input's channels must match the weights");
  const Window window(op, axes_of(weights.shape(), 2), axes_of(x.shape(), 2));
  return op.function().make(Conv{window.strides, window.dilations, window.before, window.after, groups}, {x, weights});
}

}  // namespace onnxc::frontend::ops
