#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "compiler/support/element_type.h"
#include "compiler/support/scalar.h"

namespace onnxc::ir {

/// What `map` nodes and formulas do to single elements. Operands have one type, except the condition of `select`.
/// Integers wrap. Floats narrower than 32 bits are computed as f32.
// clang-format off
enum class ScalarOp : uint8_t {
  neg, abs, sign,
  floor, ceil, round,  // Ties round to even.
  sqrt, exp, log, erf, tanh, sigmoid,
  gelu, gelu_tanh,
  softplus,  // log(1 + exp(x))
  sin, cos, tan, expm1, log1p, asin, acos, atan, sinh, cosh, asinh, acosh, atanh,
  is_nan,
  bit_not,  // The bit operations are the logical ones on booleans.
  cast,     // As Scalar::cast, but a float outside an integer type's range gives any value.
  bitcast,  // Between types of one width.
  add, sub, mul,
  div,  // Integers truncate. Here and in rem and mod, an integer divisor of zero gives zero.
  rem,  // Has the sign of the dividend.
  mod,  // Has the sign of the divisor.
  pow,
  min, max,  // A NaN on either side gives NaN.
  bit_and, bit_or, bit_xor,
  shift_left, shift_right,  // Logical. Shifting by the width or more gives zero.
  equal, less, less_equal,
  select,
};
// clang-format on

enum class ReduceKind : uint8_t { sum, product, min, max };

int arity(ScalarOp op);
std::string_view name_of(ScalarOp op);
std::string_view name_of(ReduceKind kind);
std::optional<ScalarOp> scalar_op_named(std::string_view name);
std::optional<ReduceKind> reduce_kind_named(std::string_view name);

/// Throws UserError if `op` does not take these types. `target` counts only for cast and bitcast.
ElementType result_type(ScalarOp op, std::span<const ElementType> operands, ElementType target);

/// The operation that a reduction repeats, and what it gives for no elements.
ScalarOp combiner_of(ReduceKind kind);
Scalar identity_of(ReduceKind kind, ElementType type);

}  // namespace onnxc::ir
