#include "backends/gpu/kernels/shared_matrix.h"

#include "backends/kernel/elements.h"

namespace onnxc::backends::gpu {

Value SharedMatrix::at(const Value& row, const Value& column) const {
  return offset(start, row * stride + column, kernel::storage_base(element));
}

Value SharedMatrix::chunk_at(const Value& row, const Value& chunk) const {
  const int64_t lanes = lanes_in_chunk(element);
  if (!is_swizzled) return at(row, chunk * lanes);
  const int64_t chunks = stride / lanes;
  const Value key = remainder(quotient(row, 8 / chunks), chunks);
  return at(row, binary(kernel::Op::bit_xor, chunk, key) * lanes);
}

}  // namespace onnxc::backends::gpu
