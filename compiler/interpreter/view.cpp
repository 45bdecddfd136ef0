#include "compiler/interpreter/view.h"

#include "compiler/support/error.h"
#include "compiler/symbolic/shape.h"

namespace onnxc::interpreter {

View::View(Tensor tensor) : base(std::move(tensor)), shape(base.shape()), strides(shape.size(), 0) {
  int64_t stride = base.size() == 0 ? 0 : 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
}

bool View::is_whole() const {
  if (size() != base.size()) return false;
  if (base.size() <= 1) return true;
  const std::vector<JointAxis> axes = joint_axes({this, 1});
  return axes.size() == 1 && axes[0].strides[0] == 1;
}

View View::transposed(std::span<const int64_t> order) const {
  View result = *this;
  result.shape = permuted(shape, order);
  result.strides = permuted(strides, order);
  return result;
}

View View::sliced(int64_t axis, int64_t start, int64_t count, int64_t step) const {
  View result = *this;
  result.shape[axis] = count;
  if (count == 0) return result;
  const int64_t last = start + (count - 1) * step;
  ONNXC_ASSERT(start >= 0 && start < shape[axis] && last >= 0 && last < shape[axis]);
  result.offset += start * strides[axis];
  if (count > 1) result.strides[axis] *= step;
  return result;
}

View View::broadcast(const Sizes& target) const {
  View result = *this;
  result.shape = target;
  result.strides.assign(target.size(), 0);
  const size_t added = target.size() - shape.size();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (shape[axis] != target[added + axis]) {
      fail("shape {} does not broadcast to {}", to_string(to_shape(shape)), to_string(to_shape(target)));
    }
    result.strides[added + axis] = strides[axis];
  }
  return result;
}

std::optional<View> View::reshaped(const Sizes& target) const {
  if (element_count(target) != size()) {
    fail("shape {} cannot be reshaped to {}", to_string(to_shape(shape)), to_string(to_shape(target)));
  }
  if (size() == 0) return Tensor::zeros(type(), target);
  View result = *this;
  result.shape = target;
  result.strides.assign(target.size(), 0);
  // Each new axis must be a factor of one evenly spaced run of elements.
  std::vector<JointAxis> runs = joint_axes({this, 1});
  for (size_t axis = target.size(); axis-- > 0;) {
    if (target[axis] == 1) continue;
    if (runs.back().size == 1) runs.pop_back();
    JointAxis& run = runs.back();
    if (run.size % target[axis] != 0) return std::nullopt;
    result.strides[axis] = run.strides[0];
    run.size /= target[axis];
    run.strides[0] *= target[axis];
  }
  return result;
}

std::vector<JointAxis> joint_axes(std::span<const View> views) {
  std::vector<JointAxis> axes;
  for (size_t axis = 0; axis < views[0].shape.size(); ++axis) {
    JointAxis next{.size = views[0].shape[axis]};
    if (next.size == 0) return {next};
    if (next.size == 1) continue;
    bool continues = !axes.empty();
    for (size_t k = 0; k < views.size(); ++k) {
      next.strides.at(k) = views[k].strides[axis];
      continues = continues && axes.back().strides[k] == next.strides[k] * next.size;
    }
    if (continues) {
      axes.back() = {axes.back().size * next.size, next.strides};
    } else {
      axes.push_back(next);
    }
  }
  if (axes.empty()) axes.emplace_back();
  return axes;
}

Positions offsets_of(std::span<const View> views) {
  Positions offsets{};
  for (size_t k = 0; k < views.size(); ++k) offsets.at(k) = views[k].offset;
  return offsets;
}

void for_each_position(std::span<const JointAxis> axes, Positions start,
                       const std::function<void(const Positions&)>& body) {
  if (axes.empty()) return body(start);
  for (int64_t i = 0; i < axes[0].size; ++i) {
    for_each_position(axes.subspan(1), start, body);
    for (size_t k = 0; k < start.size(); ++k) start[k] += axes[0].strides[k];
  }
}

}  // namespace onnxc::interpreter
