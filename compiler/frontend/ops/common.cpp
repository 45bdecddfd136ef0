#include "compiler/frontend/ops/common.h"

#include <numeric>

namespace onnxc::frontend::ops {

Value widened(Value x) { return x ? cast(x, summed_as(x.element())) : x; }

void require_float(Value x) {
  if (!is_float(x.element())) fail("the input must have a floating-point type, but is {}", long_name(x.element()));
}

void require_integer(Value x, std::string_view what) {
  if (!is_integer(x.element())) fail("{} must have an integer type, not {}", what, long_name(x.element()));
}

void require_rank_at_least(Value x, int64_t rank) {
  if (x.rank() < rank) fail("the input must have rank {} or more, but is {}", rank, x.type().to_string());
}

Shape axes_of(const Shape& shape, int64_t first, std::optional<int64_t> last) {
  const int64_t end = last.value_or(std::ssize(shape));
  ONNXC_ASSERT(0 <= first && first <= end && end <= std::ssize(shape));
  return {shape.begin() + first, shape.begin() + end};
}

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Ints axis_range(int64_t first, int64_t last) {
  Ints axes(last - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

int64_t fixed_size(const Dim& size, std::string_view what) {
  if (!size.is_constant()) fail("{} must be known at compile time, but is {}", what, size.to_string());
  return size.value();
}

Dim exact_div(ir::Function& function, const Dim& size, const Dim& divisor, std::string_view what) {
  require_at_most(function, 1, divisor, what);
  Dim quotient = floor_div(size, divisor);
  require_equal(function, quotient * divisor, size, what);
  return quotient;
}

Value regroup(Value x, Shape shape) {
  return shape == x.shape() ? x : x.function().make(Reshape{std::move(shape)}, {x});
}

Value flattened(Value x) { return regroup(x, {product(x.shape())}); }

Value as_scalar(Value x) {
  require_equal(x.function(), product(x.shape()), 1, "a scalar must have one element");
  return regroup(x, {});
}

Value squeeze(Value x, int64_t axis) {
  Shape shape = x.shape();
  shape.erase(shape.begin() + normalized_axis(axis, x.rank()));
  return regroup(x, shape);
}

Value pick(Value x, int64_t axis, const Dim& position) { return squeeze(slice(x, axis, position, 1), axis); }

Values split_into(Value x, int64_t axis, const Shape& sizes) {
  const Dim total = std::accumulate(sizes.begin(), sizes.end(), Dim(0));
  require_equal(x.function(), total, x.dim(axis), "the parts must add up to the size of the axis");
  Values parts;
  Dim start = 0;
  for (const Dim& size : sizes) {
    parts.push_back(slice(x, axis, start, size));
    start = start + size;
  }
  return parts;
}

Value move_axis(Value x, int64_t from, int64_t to) {
  Ints order = identity_permutation(x.rank());
  const int64_t moved = normalized_axis(from, x.rank());
  order.erase(order.begin() + moved);
  order.insert(order.begin() + normalized_axis(to, x.rank()), moved);
  return transpose(x, order);
}

Value reversed(Value x, int64_t axis) { return slice(x, axis, x.dim(axis) - 1, x.dim(axis), -1); }

Value repeat_elements(Value x, int64_t axis, const Dim& count, const Dim& size) {
  if (count == 1 && size == x.dim(axis)) return x;
  Formula formula(x.function(), replacing(x.shape(), axis, size));
  return formula.finish(formula.read(x, replacing(formula.index(), axis, floor_div(formula.index(axis), count))));
}

Value along_axis(Value vector, Value like, int64_t axis) {
  if (!vector) return {};
  const Value sized = with_shape(vector, {like.dim(axis)}, "a parameter must have one element for each channel");
  return regroup(sized, replacing(Shape(like.rank() - axis, 1), 0, like.dim(axis)));
}

Value fitting(Value x, const Shape& shape) {
  const int64_t missing = std::ssize(shape) - x.rank();
  if (missing < 0) fail("{} does not broadcast to {}", x.type().to_string(), to_string(shape));
  Shape target = axes_of(shape, missing);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) == 1) target[axis] = 1;
  }
  return broadcast_to(x, target);
}

Value int_list(ir::Function& function, std::vector<Dim> values) {
  const int64_t count = std::ssize(values);
  return dims(function, std::move(values), {count});
}

Value int_list(ir::Function& function, const Ints& values) {
  return constant(function, Tensor::from_ints(ElementType::i64, {std::ssize(values)}, values));
}

Value int_scalar(ir::Function& function, const Dim& value) { return dims(function, {value}, {}); }

Value size_as(Value like, const Dim& size) { return cast(int_scalar(like.function(), size), like.element()); }

Value bool_scalar(ir::Function& function, bool value) { return scalar(function, truth(value).value()); }

Value float_list(ir::Function& function, const std::vector<float>& values) {
  return constant(function, Tensor::from_floats({std::ssize(values)}, values));
}

Value zeros(ir::Function& function, ElementType type, const Shape& shape) {
  return filled(function, Scalar::from_int(type, 0), shape);
}

Value iota(ir::Function& function, const Dim& count) {
  Formula formula(function, {count});
  return formula.finish(formula.index(0));
}

std::vector<Expr> as_exprs(const Index& index) { return {index.begin(), index.end()}; }

Expr all_in_bounds(const std::vector<Expr>& index, const Shape& shape) {
  Expr inside = truth(true);
  for (size_t k = 0; k < index.size(); ++k) inside = inside && in_bounds(index[k], shape[k]);
  return inside;
}

Expr read_or_zero(Formula& formula, Value x, const std::vector<Expr>& index) {
  return select(all_in_bounds(index, x.shape()), formula.read_at(x, index), Expr::constant(x.element(), 0));
}

Expr position_in(const std::vector<Expr>& index, const Shape& shape) {
  Expr position = Dim(0);
  for (size_t k = 0; k < index.size(); ++k) position = position * Expr(shape[k]) + index[k];
  return position;
}

Expr reduce_over(ReduceKind kind, const Shape& extents, const std::function<Expr(const Index&)>& body) {
  if (extents.empty()) return body({});
  return Expr::reduce(kind, extents.front(), [&](const Dim& outer) {
    return reduce_over(kind, axes_of(extents, 1), [&](const Index& inner) { return body(joined({outer}, inner)); });
  });
}

}  // namespace onnxc::frontend::ops
