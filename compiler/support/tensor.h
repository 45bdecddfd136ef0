#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "compiler/support/element_type.h"
#include "compiler/support/scalar.h"

namespace onnxc {

/// The product of `shape`. Throws UserError if a size is negative or the product overflows.
int64_t element_count(std::span<const int64_t> shape);

/// A dense row-major array. Copies share the elements, which may lie in a mapped file at any alignment.
class Tensor {
 public:
  Tensor() = default;
  /// Elements that `owner` keeps alive. `bytes` must have the size that the type and shape need.
  Tensor(ElementType type, std::vector<int64_t> shape, std::span<const std::byte> bytes,
         std::shared_ptr<const void> owner);

  /// New elements, aligned for any type, to be filled through mutable_bytes() or set() before the tensor is shared.
  static Tensor zeros(ElementType type, std::vector<int64_t> shape);
  static Tensor uninitialized(ElementType type, std::vector<int64_t> shape);
  /// As uninitialized(), in memory that `owner` keeps alive.
  static Tensor uninitialized(ElementType type, std::vector<int64_t> shape, void* memory, std::shared_ptr<void> owner);
  static Tensor filled(Scalar value, std::vector<int64_t> shape = {});
  static Tensor from_ints(ElementType type, std::vector<int64_t> shape, std::span<const int64_t> values);
  static Tensor from_floats(std::vector<int64_t> shape, std::span<const float> values);
  static Tensor from_strings(std::vector<int64_t> shape, std::vector<std::string> values);

  [[nodiscard]] ElementType type() const { return type_; }
  [[nodiscard]] const std::vector<int64_t>& shape() const { return shape_; }
  [[nodiscard]] int64_t size() const { return size_; }
  /// Empty for strings.
  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }
  [[nodiscard]] std::span<std::byte> mutable_bytes();
  [[nodiscard]] const std::vector<std::string>& strings() const;

  [[nodiscard]] Scalar at(int64_t index) const;
  void set(int64_t index, Scalar value);
  [[nodiscard]] std::vector<int64_t> to_ints() const;
  [[nodiscard]] std::vector<double> to_doubles() const;

  /// The same elements under another shape.
  [[nodiscard]] Tensor reshaped(std::vector<int64_t> shape) const;
  /// This tensor if its elements can be read through a typed pointer, else a copy where they can.
  [[nodiscard]] Tensor aligned() const;

  /// Covers the type, the shape and a sample of the elements, so that it does not page in a large weight.
  [[nodiscard]] uint64_t hash() const;
  /// Compares bits.
  bool operator==(const Tensor& other) const;

 private:
  ElementType type_ = ElementType::f32;
  std::vector<int64_t> shape_{0};
  int64_t size_ = 0;
  std::span<const std::byte> bytes_;
  std::shared_ptr<const void> owner_;
  bool writable_ = false;
};

}  // namespace onnxc
