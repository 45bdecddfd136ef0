#include "passes/precision/quantized_values.h"

#include <algorithm>

#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/packing.h"
#include "passes/pipeline/matcher.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// No exporter puts more nodes than this between a stored value and its product.
constexpr int deepest_search = 8;

bool is_byte(ElementType type) { return type == ElementType::u8 || type == ElementType::i8; }

Value with_rank(Value x, int64_t rank) {
  Shape shape = x.shape();
  shape.insert(shape.begin(), rank - x.rank(), 1);
  return reshaped(x, shape);
}

/// `x` as the integer `type`, if all its elements are known to be values of that type.
Value exactly_as(Value x, ElementType type) {
  if (is_map(x, ScalarOp::cast) && x.operand(0).element() == type) return x.operand(0);
  if (x.as<Reshape>() != nullptr) {
    const Value inner = exactly_as(x.operand(0), type);
    return inner ? reshaped(inner, x.shape()) : Value();
  }
  const auto* source = x.as<Constant>();
  if (source == nullptr) return {};
  Tensor narrow = Tensor::zeros(type, source->tensor.shape());
  for (int64_t k = 0; k < narrow.size(); ++k) {
    narrow.set(k, source->tensor.at(k).cast(type));
    if (narrow.at(k).as_double() != source->tensor.at(k).as_double()) return {};
  }
  return constant(x.function(), narrow);
}

/// Joins one member of the parts, with `neutral` for those that lack it.
Value join_parameters(const std::vector<Quantized>& parts, int64_t axis, Value Quantized::* member, Scalar neutral) {
  if (std::ranges::none_of(parts, [&](const Quantized& part) { return static_cast<bool>(part.*member); })) return {};
  Function& function = parts.front().values.function();
  Shape shape(parts.front().values.rank(), 1);
  for (const Quantized& part : parts) {
    for (int64_t k = 0; part.*member && k < std::ssize(shape); ++k) {
      if ((part.*member).dim(k) != 1) shape[k] = (part.*member).dim(k);
    }
  }
  Values pieces;
  for (const Quantized& part : parts) {
    shape[axis] = part.values.dim(axis);
    pieces.push_back(stretched(part.*member ? part.*member : scalar(function, neutral), shape));
  }
  return concat(pieces, axis);
}

std::optional<Quantized> find_quantized(Value value, int depth);

std::optional<Quantized> find_joined(Value value, int depth) {
  std::vector<Quantized> parts;
  Values values;
  for (const Value operand : value.node().operands()) {
    const std::optional<Quantized> part = find_quantized(operand, depth);
    if (!part || (!values.empty() && part->values.element() != values.front().element())) return std::nullopt;
    values.push_back(parts.emplace_back(*part).values);
  }
  const int64_t axis = value.as<Concat>()->axis;
  return Quantized{concat(values, axis),
                   join_parameters(parts, axis, &Quantized::zero_point, Scalar::from_int(values.front().element(), 0)),
                   join_parameters(parts, axis, &Quantized::scale, Scalar::from_int(ElementType::f32, 1))};
}

std::optional<Quantized> find_in_view(Value view, int depth) {
  std::optional<Quantized> x = find_quantized(view.operand(0), depth);
  if (!x) return std::nullopt;
  x->values = view.function().make(view.node().operation(), {x->values});
  for (Value* parameter : {&x->zero_point, &x->scale}) {
    if (!*parameter) continue;
    if (parameter->type().element_count() == 1) {
      *parameter = reshaped(*parameter, Shape(view.rank(), 1));
    } else if (const auto* op = view.as<Transpose>()) {
      *parameter = transpose(*parameter, op->order);
    } else {
      return std::nullopt;
    }
  }
  return x;
}

std::optional<Quantized> find_quantized(Value value, int depth) {
  if (depth-- == 0) return std::nullopt;
  if (is_view(value)) return find_in_view(value, depth);
  if (value.as<Concat>() != nullptr) return find_joined(value, depth);
  if (is_map(value, ScalarOp::cast)) {
    return is_byte(value.operand(0).element()) ? std::optional(Quantized{value.operand(0)}) : std::nullopt;
  }
  const auto whole = [&](Value x) { return x.type() == value.type() ? find_quantized(x, depth) : std::nullopt; };
  if (is_map(value, ScalarOp::sub)) {
    const std::optional<Quantized> x = whole(value.operand(0));
    const Value zero_point =
        x && !x->zero_point && !x->scale ? exactly_as(value.operand(1), x->values.element()) : Value();
    return zero_point ? std::optional(Quantized{x->values, with_rank(zero_point, value.rank())}) : std::nullopt;
  }
  if (value.element() != ElementType::f32) return std::nullopt;
  return either_order(value, ScalarOp::mul, [&](Value base, Value factor) {
    std::optional<Quantized> x = whole(base);
    if (x) x->scale = x->scale ? x->scale * factor : with_rank(factor, value.rank());
    return x;
  });
}

std::optional<Blocks> find_blocks(Value matrix, int depth);

std::optional<Blocks> find_joined_blocks(Value matrix, int depth) {
  const int64_t axis = matrix.as<Concat>()->axis;
  std::vector<Values> pieces;
  std::optional<Blocks> joined;
  for (const Value operand : matrix.node().operands()) {
    const std::optional<Blocks> part = find_blocks(operand, depth);
    if (!joined) joined = part;
    if (!part || part->op.axis == axis || part->op != joined->op ||
        !std::ranges::equal(part->operands, joined->operands, {}, &Value::element, &Value::element)) {
      return std::nullopt;
    }
    pieces.resize(part->operands.size());
    for (size_t k = 0; k < pieces.size(); ++k) pieces[k].push_back(part->operands[k]);
  }
  for (size_t k = 0; k < pieces.size(); ++k) {
    const std::optional<Scalar> same = uniform_value(pieces[k].front());
    const Shape shape = concat(pieces[k], axis).shape();
    const bool uniform = same && std::ranges::all_of(pieces[k], [&](Value x) { return uniform_value(x) == same; });
    // Blocks along axis 1 are how the parts are stored, so joining them that way round is a plain copy.
    if (axis == 1) std::ranges::transform(pieces[k], pieces[k].begin(), flipped);
    const Value rows = concat(pieces[k], 0);
    joined->operands[k] = uniform ? filled(matrix.function(), *same, shape) : axis == 1 ? flipped(rows) : rows;
  }
  return joined;
}

std::optional<Blocks> find_blocks(Value matrix, int depth) {
  if (depth-- == 0) return std::nullopt;
  if (const auto* op = matrix.as<Dequantize>()) return Blocks{*op, matrix.node().operands()};
  if (is_map(matrix, ScalarOp::cast) && (is_half(matrix.element()) || matrix.element() == ElementType::f32)) {
    return find_blocks(matrix.operand(0), depth);
  }
  if (matrix.as<Concat>() != nullptr) return find_joined_blocks(matrix, depth);
  if (matrix.as<Transpose>() == nullptr || matrix.as<Transpose>()->order != Ints{1, 0}) return std::nullopt;
  std::optional<Blocks> blocks = find_blocks(matrix.operand(0), depth);
  if (!blocks) return std::nullopt;
  blocks->op.axis = 1 - blocks->op.axis;
  std::ranges::transform(blocks->operands, blocks->operands.begin(), flipped);
  return blocks;
}

Value find_half(Value value, int depth) {
  if (is_half(value.element())) return value;
  if (depth-- == 0 || value.element() != ElementType::f32) return {};
  if (is_map(value, ScalarOp::cast)) return is_half(value.operand(0).element()) ? value.operand(0) : Value();
  if (!is_view(value) && value.as<Concat>() == nullptr) return {};
  Values parts;
  for (const Value operand : value.node().operands()) {
    const Value part = parts.emplace_back(find_half(operand, depth));
    if (!part || part.element() != parts.front().element()) return {};
  }
  return value.function().make(value.node().operation(), parts);
}

}  // namespace

bool Quantized::is_uniform_along(int64_t axis) const {
  return (!zero_point || zero_point.dim(axis) == 1) && (!scale || scale.dim(axis) == 1);
}

Value Quantized::centered(ElementType type) const {
  return zero_point ? cast(values, type) - cast(zero_point, type) : cast(values, type);
}

std::optional<Quantized> as_quantized(Value value) {
  const bool wide = value.element() == ElementType::f32 || value.element() == ElementType::i32;
  return wide ? find_quantized(value, deepest_search) : std::nullopt;
}

Quantized with_type(const Quantized& x, ElementType type) {
  if (x.values.element() == type) return x;
  Function& function = x.values.function();
  const Value sign = scalar(function, Scalar::from_bits(type, 0x80));
  const auto moved = [&](Value value) { return map(ScalarOp::bit_xor, {bitcast(value, type), sign}); };
  const Value zero_point = x.zero_point ? moved(x.zero_point) : with_rank(sign, x.values.rank());
  return {moved(x.values), uniform_number(zero_point) == 0 ? Value() : zero_point, x.scale};
}

std::optional<Blocks> as_blocks(Value matrix) {
  if (matrix.rank() != 2 || !static_sizes(matrix.shape()) || matrix.type().element_count() == 0) return std::nullopt;
  if (std::optional<Blocks> blocks = find_blocks(matrix, deepest_search)) return blocks;
  const std::optional<Quantized> x = as_quantized(matrix);
  if (!x || !x->scale || !x->is_uniform_along(0)) return std::nullopt;
  const Shape row{1, matrix.dim(1)};
  Blocks blocks{{0, matrix.dim(0).value()}, {x->values, stretched(x->scale, row)}};
  if (x->zero_point) blocks.operands.push_back(stretched(x->zero_point, row));
  return blocks;
}

Value as_half(Value value) { return find_half(value, deepest_search); }

Value flipped(Value matrix) {
  const auto* op = matrix.as<Transpose>();
  return op != nullptr && op->order == Ints{1, 0} ? matrix.operand(0) : swap_axes(matrix, 0, 1);
}

Value padded_to_multiple(Value x, int64_t axis, int64_t multiple) {
  axis = normalized_axis(axis, x.rank());
  Type padding = x.type();
  padding.shape[axis] = mod(0 - x.dim(axis), multiple);
  if (padding.shape[axis] == 0) return x;
  Shape shape = x.shape();
  shape[axis] = ceil_div(shape[axis], multiple) * multiple;
  return reshaped(concat({x, zeros(x.function(), padding)}, axis), shape);
}

}  // namespace onnxc::passes
