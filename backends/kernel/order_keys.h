#pragma once

#include "backends/kernel/builder.h"
#include "compiler/support/element_type.h"

namespace onnxc::kernel {

/// i32, or i64 for elements of 64 bits.
ElementType key_type(ElementType type);
int64_t greatest_key(ElementType type);

/// A signed integer that is lower for an element that ir::Sort puts earlier, and equal for ties.
Value order_key(ElementType type, const Value& element, bool descending);

}  // namespace onnxc::kernel
