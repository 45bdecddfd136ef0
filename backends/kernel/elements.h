#pragma once

#include "backends/kernel/builder.h"
#include "compiler/ir/scalar_op.h"

// Tensor elements in kernels. In registers, a float narrower than 32 bits is an f32, an integer narrower than a byte
// is an i8, and a boolean is an i1.

namespace onnxc::kernel {

/// Throws UserError for strings.
Base register_base(ElementType type);
/// The unit in which elements are loaded and stored.
Base storage_base(ElementType type);

/// From stored bits to a register and back. An element narrower than a byte is in the low bits of an i8.
Value decode(ElementType type, const Value& stored);
Value encode(ElementType type, const Value& value);

Value element_constant(Builder& builder, Scalar scalar);

/// `type` is that of the last argument, and `result` that of the result.
Value apply(ir::ScalarOp op, ElementType type, const Values& arguments, ElementType result);

}  // namespace onnxc::kernel
