#include "compiler/frontend/ops/cast.h"

#include <cmath>

#include "compiler/frontend/ops/families.h"
#include "compiler/ir/packing.h"
#include "compiler/support/narrow_float.h"

namespace onnxc::frontend::ops {
namespace {

/// f8e8m0 is the exponent field of an f32, and its code 255 is NaN.
Value to_exponent(const Op& op, Value input) {
  constexpr double mantissa_span = 1 << 23;
  constexpr double nan_code = 255;
  const std::string_view mode = op.choice("round_mode", {"up", "down", "nearest"});
  const Value x = cast(input, ElementType::f32);
  const Value bits = cast(bitcast(unary(ScalarOp::abs, x), ElementType::u32), ElementType::i64);
  const double rounding = mode == "up" ? mantissa_span - 1 : mode == "nearest" ? mantissa_span / 2 : 0;
  const Value code = minimum((bits + rounding) / mantissa_span, op.flag("saturate", true) ? nan_code - 1 : nan_code);
  const Value special = select(unary(ScalarOp::is_nan, x), scalar_like(code, nan_code), code);
  return bitcast(cast(special, ElementType::u8), ElementType::f8e8m0);
}

Value convert(Op& op, ElementType type) {
  const Value x = op.input(0);
  if (type == x.element()) return x;
  if (type == ElementType::f8e8m0) return to_exponent(op, x);
  const bool narrow = bit_width(type) <= 8;
  if (narrow && is_float(type) && op.flag("saturate", true)) return saturating_cast(x, type);
  // Through a wide integer, what is out of range wraps as it does in other runtimes.
  if (narrow && is_integer(type) && is_float(x.element())) return cast(cast(x, ElementType::i32), type);
  return rounded_to(x, type);
}

}  // namespace

Value rounded_to(Value x, ElementType type) {
  if (x.element() == type || !is_half(type)) return cast(x, type);
  return x.function().make(Map{.op = ScalarOp::cast, .target = type, .spelled_out = true}, {x});
}

Value saturating_cast(Value x, ElementType type) {
  const double largest = Scalar::from_bits(type, narrow_float_format(type).largest()).as_double();
  const Value wide = x.element() == ElementType::f64 ? x : cast(x, ElementType::f32);
  return cast(clamp(wide, -largest, largest), type);
}

void add_casts(Table& table) {
  table.add("Cast", since(6), [](Op& op) { return convert(op, op.element_type("to")); });
  table.add("CastLike", since(15), [](Op& op) { return convert(op, op.input(1).element()); });
  table.add("BitCast", since(26), [](Op& op) { return bitcast(op.input(0), op.element_type("to")); });
}

}  // namespace onnxc::frontend::ops
