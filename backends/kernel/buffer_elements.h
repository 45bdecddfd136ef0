#pragma once

#include "backends/kernel/elements.h"
#include "backends/kernel/frame.h"
#include "compiler/support/error.h"

namespace onnxc::kernel {

/// The elements of a buffer, singly or as vectors of neighbours.
class Elements {
 public:
  Elements(Value pointer, ElementType type) : pointer_(pointer), type_(type), base_(storage_base(type)) {
    if (bit_width(type) < 8) fail("this operation is not supported on {}", long_name(type));
  }

  [[nodiscard]] Value get(const Value& position, int64_t lanes = 1) const {
    return decode(type_, pointer_.builder()->load({base_, lanes}, offset(pointer_, position, base_)));
  }
  void set(const Value& position, const Value& value) const {
    pointer_.builder()->store(offset(pointer_, position, base_), encode(type_, value));
  }
  /// Those from `position` on.
  [[nodiscard]] Elements from(const Value& position) const { return {offset(pointer_, position, base_), type_}; }
  [[nodiscard]] const Value& pointer() const { return pointer_; }
  [[nodiscard]] ElementType type() const { return type_; }

 private:
  Value pointer_;
  ElementType type_;
  Base base_;
};

inline Elements operand_elements(Frame& frame, int64_t k) {
  return {frame.operand(k), frame.node().operand(k).element()};
}

/// Whether `a` is less than `b`, with NaN above everything.
inline Value sorts_below(ElementType type, const Value& a, const Value& b) {
  const Value below = apply(ir::ScalarOp::less, type, {a, b}, ElementType::boolean);
  if (!is_float(type)) return below;
  const Value is_number = equal(a, a);
  return below | (is_number & is_nan(b));
}

}  // namespace onnxc::kernel
