#pragma once

#include <cstring>

#include "compiler/interpreter/buffer_pool.h"
#include "compiler/interpreter/view.h"

// Moving elements. Every weight goes through these at compile time, so they run near the speed of memcpy.

namespace onnxc::interpreter {

/// Weights in a mapped file may lie at any alignment.
template <class T>
T read(const std::byte* elements, int64_t position) {
  T value;
  std::memcpy(&value, elements + position * int64_t{sizeof value}, sizeof value);
  return value;
}

/// The tensor must be aligned for `T`.
template <class T>
const T* elements_of(const Tensor& tensor) {
  return reinterpret_cast<const T*>(tensor.bytes().data());
}
template <class T>
T* place_in(Tensor& tensor) {
  return reinterpret_cast<T*>(tensor.mutable_bytes().data());
}

/// Gives each element of at most 8 bits the low bits of a byte of its own; and the reverse, for a narrower `type`.
View one_in_each_byte(View view, const BufferPool& pool);
Tensor from_low_bits(const Tensor& bytes, ElementType type, const BufferPool& pool);

/// Copies nothing if the view is a whole tensor.
Tensor to_tensor(const View& view, const BufferPool& pool);
void copy_elements(const Tensor& source, int64_t from, int64_t count, Tensor& target, int64_t to);
Tensor concat(std::span<const View> parts, int64_t axis, const Sizes& shape, const BufferPool& pool);
Tensor pack(const View& matrices, const Sizes& shape, const BufferPool& pool);

}  // namespace onnxc::interpreter
