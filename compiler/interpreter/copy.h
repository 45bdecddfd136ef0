#pragma once

#include "compiler/interpreter/buffer_pool.h"
#include "compiler/interpreter/view.h"

// Moving elements. Every weight goes through these at compile time, so they run near the speed of memcpy.

namespace onnxc::interpreter {

/// Copies nothing if the view is a whole tensor.
Tensor to_tensor(const View& view, const BufferPool& pool);
void copy_elements(const Tensor& source, int64_t from, int64_t count, Tensor& target, int64_t to);
Tensor concat(std::span<const View> parts, int64_t axis, const Sizes& shape, const BufferPool& pool);
Tensor pack(const View& matrices, const Sizes& shape, const BufferPool& pool);

}  // namespace onnxc::interpreter
