#include "compiler/support/tensor.h"

#include <algorithm>
#include <cstring>
#include <string_view>

#include "compiler/support/error.h"
#include "compiler/support/hash.h"

namespace onnxc {
namespace {

constexpr size_t hashed_bytes = 256;

}  // namespace

int64_t element_count(std::span<const int64_t> shape) {
  for (const int64_t size : shape) {
    if (size < 0) fail("a dimension is negative ({})", size);
  }
  if (std::ranges::count(shape, 0) > 0) return 0;
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (__builtin_mul_overflow(count, size, &count)) fail("a tensor is too large: its size overflows 64 bits");
  }
  return count;
}

Tensor::Tensor(ElementType type, std::vector<int64_t> shape, std::span<const std::byte> bytes,
               std::shared_ptr<const void> owner)
    : type_(type), shape_(std::move(shape)), size_(element_count(shape_)), bytes_(bytes), owner_(std::move(owner)) {
  ONNXC_ASSERT(std::ssize(bytes) == (type == ElementType::string ? 0 : storage_bytes(type, size_)));
}

Tensor Tensor::uninitialized(ElementType type, std::vector<int64_t> shape) {
  const auto length = static_cast<size_t>(storage_bytes(type, element_count(shape)));
  const std::shared_ptr<void> storage(::operator new(length), [](void* memory) { ::operator delete(memory); });
  return uninitialized(type, std::move(shape), storage.get(), storage);
}

Tensor Tensor::uninitialized(ElementType type, std::vector<int64_t> shape, void* memory, std::shared_ptr<void> owner) {
  const auto length = static_cast<size_t>(storage_bytes(type, element_count(shape)));
  Tensor tensor(type, std::move(shape), {static_cast<const std::byte*>(memory), length}, std::move(owner));
  tensor.writable_ = true;
  // The bits after the last packed element take part in comparisons.
  if (length > 0) tensor.mutable_bytes().back() = std::byte{0};
  return tensor;
}

Tensor Tensor::zeros(ElementType type, std::vector<int64_t> shape) {
  if (type == ElementType::string) return from_strings(shape, std::vector<std::string>(element_count(shape)));
  Tensor tensor = uninitialized(type, std::move(shape));
  std::ranges::fill(tensor.mutable_bytes(), std::byte{0});
  return tensor;
}

Tensor Tensor::filled(Scalar value, std::vector<int64_t> shape) {
  Tensor tensor = uninitialized(value.type(), std::move(shape));
  for (int64_t i = 0; i < tensor.size_; ++i) tensor.set(i, value);
  return tensor;
}

Tensor Tensor::from_ints(ElementType type, std::vector<int64_t> shape, std::span<const int64_t> values) {
  Tensor tensor = uninitialized(type, std::move(shape));
  ONNXC_ASSERT(tensor.size_ == std::ssize(values));
  for (int64_t i = 0; i < tensor.size_; ++i) tensor.set(i, Scalar::from_int(type, values[i]));
  return tensor;
}

Tensor Tensor::from_floats(std::vector<int64_t> shape, std::span<const float> values) {
  Tensor tensor = uninitialized(ElementType::f32, std::move(shape));
  ONNXC_ASSERT(tensor.size_ == std::ssize(values));
  std::ranges::copy(std::as_bytes(values), tensor.mutable_bytes().begin());
  return tensor;
}

Tensor Tensor::from_strings(std::vector<int64_t> shape, std::vector<std::string> values) {
  ONNXC_ASSERT(element_count(shape) == std::ssize(values));
  return {ElementType::string, std::move(shape), {}, std::make_shared<std::vector<std::string>>(std::move(values))};
}

std::span<std::byte> Tensor::mutable_bytes() {
  ONNXC_ASSERT(writable_);
  return {const_cast<std::byte*>(bytes_.data()), bytes_.size()};
}

const std::vector<std::string>& Tensor::strings() const {
  ONNXC_ASSERT(type_ == ElementType::string);
  return *static_cast<const std::vector<std::string>*>(owner_.get());
}

Scalar Tensor::at(int64_t index) const {
  ONNXC_ASSERT(index >= 0 && index < size_ && type_ != ElementType::string);
  const int width = bit_width(type_);
  uint64_t bits = 0;
  std::memcpy(&bits, bytes_.data() + index * width / 8, (width + 7) / 8);
  if (type_ == ElementType::boolean) return Scalar::from_int(type_, static_cast<int64_t>(bits));
  return Scalar::from_bits(type_, bits >> (index * width % 8));
}

void Tensor::set(int64_t index, Scalar value) {
  ONNXC_ASSERT(index >= 0 && index < size_ && value.type() == type_);
  const int width = bit_width(type_);
  std::byte* place = mutable_bytes().data() + index * width / 8;
  uint64_t bits = value.bits();
  if (width < 8) {
    const int64_t shift = index * width % 8;
    bits = (std::to_integer<uint64_t>(*place) & ~(((uint64_t{1} << width) - 1) << shift)) | (bits << shift);
  }
  std::memcpy(place, &bits, (width + 7) / 8);
}

std::vector<int64_t> Tensor::to_ints() const {
  std::vector<int64_t> values(size_);
  for (int64_t i = 0; i < size_; ++i) values[i] = at(i).as_int();
  return values;
}

std::vector<double> Tensor::to_doubles() const {
  std::vector<double> values(size_);
  for (int64_t i = 0; i < size_; ++i) values[i] = at(i).as_double();
  return values;
}

Tensor Tensor::reshaped(std::vector<int64_t> shape) const {
  ONNXC_ASSERT(element_count(shape) == size_);
  Tensor result = *this;
  result.shape_ = std::move(shape);
  return result;
}

Tensor Tensor::aligned() const {
  if (reinterpret_cast<uintptr_t>(bytes_.data()) % ((bit_width(type_) + 7) / 8) == 0) return *this;
  Tensor copy = uninitialized(type_, shape_);
  std::ranges::copy(bytes_, copy.mutable_bytes().begin());
  return copy;
}

uint64_t Tensor::hash() const {
  auto seed = static_cast<uint64_t>(type_);
  for (const int64_t size : shape_) seed = hash_combine(seed, size);
  if (type_ == ElementType::string) return size_ == 0 ? seed : hash_combine(seed, hash_text(strings().front()));
  const std::string_view sample(reinterpret_cast<const char*>(bytes_.data()), std::min(bytes_.size(), hashed_bytes));
  return hash_combine(seed, hash_text(sample));
}

bool Tensor::operator==(const Tensor& other) const {
  if (type_ != other.type_ || shape_ != other.shape_) return false;
  if (type_ == ElementType::string) return strings() == other.strings();
  return size_ == 0 || bytes_.data() == other.bytes_.data() ||
         std::memcmp(bytes_.data(), other.bytes_.data(), bytes_.size()) == 0;
}

}  // namespace onnxc
