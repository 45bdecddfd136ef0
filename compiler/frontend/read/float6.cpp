#include "compiler/frontend/read/float6.h"

namespace onnxc::frontend {
namespace {

constexpr int64_t element_bits = 6;

/// Moves `count` elements bit by bit, from one spacing to another. `target` is zeros.
void move_bits(const Tensor& source, int64_t from_spacing, Tensor& target, int64_t to_spacing, int64_t count) {
  const std::span<std::byte> bytes = target.mutable_bytes();
  for (int64_t element = 0; element < count; ++element) {
    for (int64_t bit = 0; bit < element_bits; ++bit) {
      const int64_t from = element * from_spacing + bit;
      const int64_t to = element * to_spacing + bit;
      bytes[to / 8] |= ((source.bytes()[from / 8] >> (from % 8)) & std::byte{1}) << (to % 8);
    }
  }
}

}  // namespace

int64_t packed_float6_bytes(int64_t count) { return count - count / 4; }

Tensor unpack_float6(const Tensor& packed, ElementType type, std::vector<int64_t> shape) {
  Tensor tensor = Tensor::zeros(type, std::move(shape));
  move_bits(packed, element_bits, tensor, 8, tensor.size());
  return tensor;
}

Tensor as_raw_data(const Tensor& tensor) {
  if (!is_float6(tensor.type())) return tensor;
  Tensor packed = Tensor::zeros(ElementType::u8, {packed_float6_bytes(tensor.size())});
  move_bits(tensor, 8, packed, element_bits, tensor.size());
  return packed;
}

}  // namespace onnxc::frontend
