#pragma once

#include <string>

#include "compiler/support/element_type.h"
#include "compiler/symbolic/shape.h"

namespace onnxc::ir {

inline constexpr int64_t largest_rank = 32;

/// `maps` is a sequence of maps with the same keys, of the element type, and f32 values. With rank 1 it is one
/// input map.
enum class Container : uint8_t { tensor, sequence, optional_tensor, optional_sequence, maps };

/// A dense row-major tensor, whose rank is always known. Containers and strings occur only in a Bundle.
struct Type {
  ElementType element = ElementType::f32;
  Shape shape;
  Container container = Container::tensor;

  [[nodiscard]] int64_t rank() const { return std::ssize(shape); }
  [[nodiscard]] Dim element_count() const { return product(shape); }
  [[nodiscard]] Dim bytes() const { return ceil_div(element_count() * bit_width(element), 8); }
  /// "f32[batch, 3]", "sequence<f32[3]>", "optional<f32[3]>", "optional<sequence<f32[3]>>".
  [[nodiscard]] std::string to_string() const;

  bool operator==(const Type&) const = default;
};

}  // namespace onnxc::ir
