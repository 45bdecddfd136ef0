#pragma once

#include <vector>

#include "compiler/support/tensor.h"

// A file packs four 6-bit floats into three bytes, lowest bits first. Everywhere else each has a byte to itself, so
// that no element lies across two bytes.

namespace onnxc::frontend {

inline bool is_float6(ElementType type) { return type == ElementType::f6e2m3 || type == ElementType::f6e3m2; }

int64_t packed_float6_bytes(int64_t count);
/// `packed` is u8, and has packed_float6_bytes().
Tensor unpack_float6(const Tensor& packed, ElementType type, std::vector<int64_t> shape);
/// A tensor whose bytes are the raw data of `tensor`: itself, unless it holds 6-bit floats.
Tensor as_raw_data(const Tensor& tensor);

}  // namespace onnxc::frontend
