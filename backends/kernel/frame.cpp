#include "backends/kernel/frame.h"

#include <algorithm>

#include "compiler/support/error.h"

namespace onnxc::kernel {
namespace {

enum Parameter : int32_t { buffers, scalars, first_task, end_task, scratch_space };

}  // namespace

Frame::Frame(const ir::Node& node)
    : node_(node),
      builder_({{Base::pointer}, {Base::pointer}, {Base::i64}, {Base::i64}, {Base::pointer}}, {Base::i32}) {}

Value Frame::operand(int64_t k) {
  Value& pointer = buffers_[k];
  if (pointer) return pointer;
  return pointer = builder_.at_entry([&] {
    return builder_.load_constant({Base::pointer}, offset(builder_.parameter(buffers), k, Base::pointer));
  });
}

Value Frame::size(const Dim& dim) {
  ONNXC_ASSERT(dim.index_mask() == 0);
  if (dim.is_constant()) return dim.value();
  Value& value = sizes_[dim];
  if (value) return value;
  const int64_t place = std::ssize(launch_.scalars);
  launch_.scalars.push_back(dim);
  return value = builder_.at_entry([&] {
    return builder_.load_constant({Base::i64}, offset(builder_.parameter(scalars), place, Base::i64));
  });
}

Values Frame::unflatten(Value position, std::span<const Dim> shape) {
  Values index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    index[axis] = axis == 0 ? position : remainder(position, size(shape[axis]));
    position = quotient(position, size(shape[axis]));
  }
  return index;
}

Value Frame::scratch(const Dim& count, Base element) {
  const Value start = size(launch_.scratch_bytes);
  launch_.scratch_bytes = launch_.scratch_bytes + ceil_div(count * bytes_of(element), cache_line) * cache_line;
  return builder_.at_entry([&] { return offset(builder_.parameter(scratch_space), start, Base::i8); });
}

Value Frame::common(const Dim& count) {
  launch_.common_bytes = count * bytes_of(Base::f32);
  return operand(std::ssize(node_.operands()) + 1);
}

void Frame::for_each_task(const std::function<void(Value)>& body) {
  builder_.loop(builder_.parameter(first_task), builder_.parameter(end_task), 1, body);
}

void Frame::fail(const std::string& message) {
  std::vector<std::string>& failures = launch_.failures;
  const int64_t number = std::ranges::find(failures, message) - failures.begin();
  if (number == std::ssize(failures)) failures.push_back(message);
  builder_.leave(number + 1);
}

Routine Frame::finish() {
  builder_.leave(0);
  return builder_.finish({});
}

}  // namespace onnxc::kernel
