#include <algorithm>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/sizes.h"

namespace onnxc::frontend::ops {
namespace {

Tensor constant_tensor(const Op& op) {
  if (const auto* tensor = op.find<Tensor>("value")) return *tensor;
  if (const auto* number = op.find<float>("value_float")) return Tensor::from_floats({}, {number, 1});
  if (const auto* number = op.find<int64_t>("value_int")) return Tensor::from_ints(ElementType::i64, {}, {number, 1});
  if (const auto* list = op.find<std::vector<float>>("value_floats"))
    return Tensor::from_floats({std::ssize(*list)}, *list);
  if (const auto* list = op.find<Ints>("value_ints"))
    return Tensor::from_ints(ElementType::i64, {std::ssize(*list)}, *list);
  if (const auto* text = op.find<std::string>("value_string")) return Tensor::from_strings({}, {*text});
  if (const auto* list = op.find<std::vector<std::string>>("value_strings")) {
    return Tensor::from_strings({std::ssize(*list)}, *list);
  }
  return op.required<Tensor>("value");
}

Value constant_of_shape(Op& op) {
  const auto* value = op.find<Tensor>("value");
  if (value && (value->size() != 1 || value->type() == ElementType::string))
    fail("attribute \"value\" must be one number");
  const Scalar fill = value ? value->at(0) : Scalar::from_int(ElementType::f32, 0);
  return filled(op.function(), fill, sizes_in(op.input(0), "shape"));
}

/// Null unless the count follows from symbols alone.
std::optional<Dim> symbolic_range_count(Value start, Value limit, Value delta) {
  const auto first = known_elements(start);
  const auto last = known_elements(limit);
  const auto step = known_elements(delta);
  if (!first || !last || !step || !step->front().is_constant()) return std::nullopt;
  const int64_t stride = step->front().value();
  if (stride == 0) fail("delta is zero");
  const Dim distance = last->front() - first->front();
  return max(stride > 0 ? ceil_div(distance, stride) : ceil_div(-distance, -step->front()), 0);
}

Dim range_count(Value start, Value limit, Value delta) {
  if (const std::optional<Dim> count = symbolic_range_count(start, limit, delta)) return *count;
  const auto real = [](Value x) { return cast(x, ElementType::f64); };
  const Value distance = is_float(start.element())
                             ? real(limit - start)
                             : real(cast(limit, ElementType::i64) - cast(start, ElementType::i64));
  const Value steps = unary(ScalarOp::ceil, distance / real(delta));
  // A count that is infinite or NaN must stay out of range after the cast.
  const double beyond = 2.0 * largest_dimension;
  const Value count = select(is_below(steps, beyond), maximum(steps, 0), scalar_like(steps, beyond));
  return size_in(cast(count, ElementType::i64), "count");
}

Value range(Op& op) {
  const ElementType type = op.input(0).element();
  const ElementType stash = op.element_type("stash_type", ElementType::f32);
  const auto operand = [&](size_t k) {
    return is_narrow_float(type) ? cast(as_scalar(op.input(k)), stash) : as_scalar(op.input(k));
  };
  const Value start = operand(0);
  const Value delta = operand(2);
  const Value steps = iota(op.function(), range_count(start, operand(1), delta));
  return cast(cast(steps, start.element()) * delta + start, type);
}

Value eye_like(Op& op) {
  const Value x = op.input(0, 2);
  Formula formula(op.function(), x.shape());
  const Expr on_diagonal = equal(formula.index(1) - formula.index(0), Dim(op.attribute("k", 0)));
  return formula.finish(cast(on_diagonal, op.element_type("dtype", x.element())));
}

Value one_hot(Op& op) {
  const Value indices = cast(op.input(0), ElementType::i64);
  const Dim depth = size_in(cast(op.input(1), ElementType::i64), "depth");
  const Value values = with_shape(op.input(2), {2}, "values must hold the off and the on value");
  const int64_t axis = op.axis(indices.rank() + 1, -1);
  const Value spread = unsqueeze(indices, axis);
  Formula formula(op.function(), replacing(spread.shape(), axis, depth));
  const Expr index = formula.read_broadcast(spread);
  // One comparison for each element, in lanes of 32 bits where those hold the depth.
  const Expr wrapped = select(less(index, Dim(0)), index + Expr(depth), index);
  const Expr place = minimum(maximum(wrapped, Dim(-1)), depth);
  const bool narrow = depth.range().max <= std::numeric_limits<int32_t>::max();
  const ElementType type = narrow ? ElementType::i32 : ElementType::i64;
  const Expr hot = equal(cast(place, type), cast(formula.index(axis), type));
  return formula.finish(select(hot, formula.read(values, {1}), formula.read(values, {0})));
}

Value shape_of(Op& op) {
  const Value x = op.input(0);
  const auto bound = [&](std::string_view name, int64_t fallback) {
    const int64_t axis = op.opset() >= 15 ? op.attribute(name, fallback) : fallback;
    return std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank());
  };
  const int64_t start = bound("start", 0);
  return int_list(op.function(), axes_of(x.shape(), start, std::max(start, bound("end", x.rank()))));
}

}  // namespace

void add_sources(Table& table) {
  table.add("Constant", since(1), [](Op& op) { return constant(op.function(), constant_tensor(op)); });
  table.add("ConstantOfShape", since(9), constant_of_shape).shaped_by({0});
  table.add("Range", since(11), range).shaped_by({0, 1, 2});
  table.add("EyeLike", since(9), eye_like);
  table.add("OneHot", since(9), one_hot).shaped_by({1});
  table.add("Shape", since(1), shape_of);
  table.add("Size", since(1), [](Op& op) { return int_scalar(op.function(), product(op.input(0).shape())); });
}

}  // namespace onnxc::frontend::ops
