#pragma once

#include <concepts>
#include <functional>

#include "compiler/frontend/ops/table.h"
#include "compiler/ir/build.h"
#include "compiler/ir/formula.h"
#include "compiler/support/error.h"

/// The vocabulary in which operators are written: the IR's builders and these additions to them.
namespace onnxc::frontend::ops {

using namespace ir;
using ir::maximum;
using ir::minimum;
using ir::select;
using Index = std::vector<Dim>;

// Element-wise.

inline Value minimum(Value a, Value b) { return map(ScalarOp::min, {a, b}); }
inline Value maximum(Value a, Value b) { return map(ScalarOp::max, {a, b}); }
inline Value minimum(Value a, double b) { return minimum(a, scalar_like(a, b)); }
inline Value maximum(Value a, double b) { return maximum(a, scalar_like(a, b)); }
inline Value clamp(Value x, double low, double high) { return minimum(maximum(x, low), high); }
inline Value is_below(Value a, Value b) { return map(ScalarOp::less, {a, b}); }
inline Value is_below(Value a, double b) { return is_below(a, scalar_like(a, b)); }
inline Value is_above(Value a, double b) { return is_below(scalar_like(a, b), a); }
inline Value is_same(Value a, Value b) { return map(ScalarOp::equal, {a, b}); }
inline Value both(Value a, Value b) { return map(ScalarOp::bit_and, {a, b}); }
inline Value either(Value a, Value b) { return map(ScalarOp::bit_or, {a, b}); }
inline Value is_at_most(Value a, Value b) { return map(ScalarOp::less_equal, {a, b}); }
inline Value select(Value condition, Value if_true, double if_false) {
  return select(condition, if_true, scalar_like(if_true, if_false));
}
inline Value unary(ScalarOp op, Value x) { return map(op, {x}); }
/// `x + bias` and `x * scale`, where the second operand may be null.
inline Value plus_optional(Value x, Value bias) { return bias ? x + bias : x; }
inline Value times_optional(Value x, Value scale) { return scale ? x * scale : x; }

/// Floats narrower than 32 bits as f32, so that a chain of steps rounds only once. Passes on a null value.
Value widened(Value x);
void require_float(Value x);
void require_integer(Value x, std::string_view what);
void require_rank_at_least(Value x, int64_t rank);

// Shapes.

/// Axes `first` up to but not including `last`, which by default is the end.
Shape axes_of(const Shape& shape, int64_t first, std::optional<int64_t> last = {});
Shape joined(Shape front, const Shape& back);
/// `items` with one of them replaced.
template <class T>
std::vector<T> replacing(std::vector<T> items, int64_t position, const std::type_identity_t<T>& item) {
  items.at(position) = item;
  return items;
}
/// `first`, `first + 1` and so on, without `last`.
Ints axis_range(int64_t first, int64_t last);
/// Throws UserError unless the size is known at compile time.
int64_t fixed_size(const Dim& size, std::string_view what);
/// `size / divisor`, which must leave nothing over.
Dim exact_div(ir::Function& function, const Dim& size, const Dim& divisor, std::string_view what);

/// A reshape whose element counts are equal by construction, which spares a run-time check.
Value regroup(Value x, Shape shape);
Value flattened(Value x);
/// A tensor of one element, with rank 0.
Value as_scalar(Value x);
/// Drops an axis of size 1.
Value squeeze(Value x, int64_t axis);
/// The slice at one position of an axis, without that axis.
Value pick(Value x, int64_t axis, const Dim& position);
/// Consecutive slices, whose sizes must add up to the axis.
Values split_into(Value x, int64_t axis, const Shape& sizes);
Value move_axis(Value x, int64_t from, int64_t to);
Value reversed(Value x, int64_t axis);
/// Each element along an axis `count` times in a row, up to a length of `size`.
Value repeat_elements(Value x, int64_t axis, const Dim& count, const Dim& size);
/// A vector, shaped to broadcast along `axis` of `like`. Passes on a null value.
Value along_axis(Value vector, Value like, int64_t axis);
/// Broadcasts to `shape`, which must not grow by it, and returns `x` in a form that Map takes beside that shape.
Value fitting(Value x, const Shape& shape);

// Sources.

Value int_list(ir::Function& function, std::vector<Dim> values);
Value int_list(ir::Function& function, const Ints& values);
Value int_scalar(ir::Function& function, const Dim& value);
/// A size as a scalar of another type.
Value size_as(Value like, const Dim& size);
Value bool_scalar(ir::Function& function, bool value);
Value float_list(ir::Function& function, const std::vector<float>& values);
Value zeros(ir::Function& function, ElementType type, const Shape& shape);
/// 0, 1, 2 and so on as i64.
Value iota(ir::Function& function, const Dim& count);

// Formulas. A number beside a formula takes the formula's type.

inline Expr like(const Expr& model, double value) { return Expr::constant(model.type(), value); }
inline Expr truth(bool value) { return Expr::constant(Scalar::from_int(ElementType::boolean, value ? 1 : 0)); }
template <std::same_as<Expr> E>
Expr operator+(const E& a, double b) {
  return a + like(a, b);
}
template <std::same_as<Expr> E>
Expr operator-(const E& a, double b) {
  return a - like(a, b);
}
template <std::same_as<Expr> E>
Expr operator*(const E& a, double b) {
  return a * like(a, b);
}
template <std::same_as<Expr> E>
Expr operator/(const E& a, double b) {
  return a / like(a, b);
}
template <std::same_as<Expr> E>
Expr operator-(double a, const E& b) {
  return like(b, a) - b;
}

std::vector<Expr> as_exprs(const Index& index);
/// Whether every index is inside its axis of `shape`.
Expr all_in_bounds(const std::vector<Expr>& index, const Shape& shape);
Expr read_or_zero(Formula& formula, Value x, const std::vector<Expr>& index);
/// The row-major position of an index that may depend on data.
Expr position_in(const std::vector<Expr>& index, const Shape& shape);
/// Nested reductions over all indices of `extents`.
Expr reduce_over(ReduceKind kind, const Shape& extents, const std::function<Expr(const Index&)>& body);

}  // namespace onnxc::frontend::ops
