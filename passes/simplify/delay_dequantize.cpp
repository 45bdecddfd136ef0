#include "passes/simplify/delay_dequantize.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/packing.h"
#include "passes/pipeline/matcher.h"

// A view of dequantized values is the dequantization of that view of the values, with the scales and zero points moved
// to match. Those lie on a grid, which has one entry for each position or block along the axes where they vary.

namespace onnxc::passes {
namespace {

using namespace ir;

struct Grid {
  Shape shape;
  /// If `block` is over 1, an entry serves so many positions along `axis`.
  int64_t axis = 0;
  int64_t block = 1;
};

/// A Dequantize or a Center, taken apart.
struct Parts {
  Operation operation;
  Value values;
  Values parameters;
};

bool is_single(Value parameter) { return parameter.type().element_count() == 1; }

Parts parts_of(Value source) {
  const Values& operands = source.node().operands();
  return {source.node().operation(), operands.front(), {operands.begin() + 1, operands.end()}};
}

Grid grid_of(const Parts& x) {
  Grid grid{Shape(x.values.rank(), 1)};
  for (const Value parameter : x.parameters) {
    for (int64_t axis = 0; axis < parameter.rank(); ++axis) {
      if (parameter.dim(axis) != 1) grid.shape[axis] = parameter.dim(axis);
    }
  }
  const auto* op = std::get_if<Dequantize>(&x.operation);
  if (op != nullptr && op->block > 1 && grid.shape[op->axis] != 1) return {grid.shape, op->axis, op->block};
  return grid;
}

/// False if the operation has no blocks to offer.
bool set_blocks(Parts& x, const Grid& grid) {
  auto* op = std::get_if<Dequantize>(&x.operation);
  if (op == nullptr) return grid.block == 1;
  op->axis = grid.block > 1 ? grid.axis : 0;
  op->block = grid.block;
  return true;
}

/// Undoes a Transpose rather than adding another.
Value reordered(Value x, const Ints& order) {
  const auto* inner = x.as<Transpose>();
  return inner != nullptr ? transpose(x.operand(0), permuted(inner->order, order)) : transpose(x, order);
}

bool pass_transpose(Parts& x, const Ints& order) {
  Grid grid = grid_of(x);
  if (grid.block > 1) grid.axis = inverse_permutation(order)[grid.axis];
  x.values = reordered(x.values, order);
  for (Value& parameter : x.parameters) parameter = is_single(parameter) ? parameter : reordered(parameter, order);
  return set_blocks(x, grid);
}

bool pass_slice(Parts& x, const Slice& op) {
  const Grid grid = grid_of(x);
  Slice entries = op;
  if (grid.block > 1) {
    if (op.steps[grid.axis] != 1 || mod(op.starts[grid.axis], grid.block) != 0) return false;
    entries.starts[grid.axis] = floor_div(op.starts[grid.axis], grid.block);
    entries.shape[grid.axis] = ceil_div(op.shape[grid.axis], grid.block);
  }
  for (Value& parameter : x.parameters) {
    for (int64_t axis = 0; axis < parameter.rank(); ++axis) {
      if (parameter.dim(axis) != 1)
        parameter = slice(parameter, axis, entries.starts[axis], entries.shape[axis], entries.steps[axis]);
    }
  }
  x.values = x.values.function().make(op, {x.values});
  return set_blocks(x, grid);
}

bool pass_broadcast(Parts& x, const Shape& shape) {
  Grid grid = grid_of(x);
  const int64_t added = std::ssize(shape) - x.values.rank();
  for (int64_t axis = 0; axis < x.values.rank(); ++axis) {
    if (grid.shape[axis] != 1 && x.values.dim(axis) != shape[added + axis]) return false;
  }
  grid.axis += added;
  x.values = stretched(x.values, shape);
  return set_blocks(x, grid);
}

/// The lengths of the shortest runs at the front of `a` and `b` that hold equally many elements, or else of all.
std::pair<size_t, size_t> matching_runs(std::span<const Dim> a, std::span<const Dim> b) {
  for (size_t i = 1; i <= a.size(); ++i) {
    for (size_t j = 1; j <= b.size(); ++j) {
      if (product(a.first(i)) == product(b.first(j))) return {i, j};
    }
  }
  return {a.size(), b.size()};
}

/// The grid after a reshape, which turns runs of axes into other runs. Nothing if no grid describes the result.
std::optional<Grid> regrouped(const Grid& from, const Shape& source, const Shape& result) {
  Grid to{Shape(result.size(), 1)};
  for (size_t i = 0, j = 0; product(std::span(from.shape).subspan(i)) != 1;) {
    while (source[i] == 1) ++i;
    while (j < result.size() && result[j] == 1) ++j;
    const auto [taken, given] = matching_runs(std::span(source).subspan(i), std::span(result).subspan(j));
    const auto entries = std::span(from.shape).subspan(i, taken);
    const auto sizes = std::span(source).subspan(i, taken);
    const size_t full = std::ranges::mismatch(entries, sizes).in1 - entries.begin();
    const Dim shared = product(sizes.subspan(full));
    if (full == taken) {
      std::ranges::copy(std::span(result).subspan(j, given), to.shape.begin() + static_cast<ptrdiff_t>(j));
    } else if (taken == 1 && given == 1 && entries.front() != 1) {
      to.shape[j] = entries.front();
      to.axis = static_cast<int64_t>(j);
      to.block = from.block;
    } else if (product(entries) != 1) {
      // As when groups of weights with a scale each are joined into rows.
      if (given != 1 || product(entries.subspan(full)) != 1 || !shared.is_constant() || from.block * to.block > 1)
        return std::nullopt;
      to.shape[j] = product(entries);
      to.axis = static_cast<int64_t>(j);
      to.block = shared.value();
    }
    i += taken;
    j += given;
  }
  return to;
}

bool pass_reshape(Parts& x, const Shape& shape) {
  const Grid before = grid_of(x);
  const std::optional<Grid> after = regrouped(before, x.values.shape(), shape);
  if (!after) return false;
  x.values = reshaped(x.values, shape);
  for (Value& parameter : x.parameters) {
    parameter = is_single(parameter) ? reshaped(parameter, Shape(shape.size(), 1))
                                     : reshaped(stretched(parameter, before.shape), after->shape);
  }
  return set_blocks(x, *after);
}

/// Joins transposed parts as they are stored, which is a plain copy.
Value joined(Values parts, int64_t axis) {
  const auto* first = parts.front().as<Transpose>();
  const auto is_alike = [&](Value part) { return part.as<Transpose>() != nullptr && *part.as<Transpose>() == *first; };
  if (first == nullptr || !std::ranges::all_of(parts, is_alike)) return concat(parts, axis);
  for (Value& part : parts) part = part.operand(0);
  return transpose(concat(parts, first->order[axis]), first->order);
}

std::optional<Parts> pass_concat(const Values& operands, int64_t axis) {
  std::vector<Parts> parts;
  for (const Value operand : operands) {
    const Value source = dequantized_source(operand);
    if (!source || !operand.dim(axis).is_constant()) return std::nullopt;
    const Parts& part = parts.emplace_back(parts_of(source));
    if (part.operation != parts.front().operation || part.values.element() != parts.front().values.element() ||
        !std::ranges::equal(part.parameters, parts.front().parameters, {}, &Value::element, &Value::element)) {
      return std::nullopt;
    }
  }
  Parts whole = parts.front();
  const auto* op = std::get_if<Dequantize>(&whole.operation);
  if (op != nullptr && op->block > 1 && op->axis == axis) return std::nullopt;
  Values pieces;
  for (const Parts& part : parts) pieces.push_back(part.values);
  whole.values = joined(pieces, axis);
  for (size_t k = 0; k < whole.parameters.size(); ++k) {
    for (size_t n = 0; n < parts.size(); ++n) pieces[n] = parts[n].parameters[k];
    if (pieces.front().dim(axis) == 1 && std::ranges::count(pieces, pieces.front()) == std::ssize(pieces)) continue;
    Shape shape = grid_of({Center{}, whole.values, pieces}).shape;
    for (size_t n = 0; n < parts.size(); ++n) {
      shape[axis] = parts[n].values.dim(axis);
      pieces[n] = stretched(pieces[n], shape);
    }
    whole.parameters[k] = joined(pieces, axis);
  }
  return whole;
}

std::optional<Parts> pass_view(Value view) {
  Parts x = parts_of(dequantized_source(view.operand(0)));
  const bool passed = view.as<Transpose>() != nullptr   ? pass_transpose(x, view.as<Transpose>()->order)
                      : view.as<Slice>() != nullptr     ? pass_slice(x, *view.as<Slice>())
                      : view.as<Broadcast>() != nullptr ? pass_broadcast(x, view.shape())
                                                        : pass_reshape(x, view.shape());
  return passed ? std::optional(x) : std::nullopt;
}

/// With one entry for a parameter whose entries are all equal, and without zero points that are zero.
Value with_least_parameters(Value source) {
  Parts x = parts_of(source);
  const size_t scales = source.as<Dequantize>() != nullptr ? 1 : 0;
  if (x.parameters.size() > scales && is_integer(x.values.element()) && uniform_number(x.parameters.back()) == 0)
    x.parameters.pop_back();
  for (Value& parameter : x.parameters) {
    const std::optional<Scalar> same = is_single(parameter) ? std::nullopt : uniform_element(parameter);
    if (same) parameter = scalar(source.function(), *same);
  }
  return x.parameters == parts_of(source).parameters ? source : quantization(x.operation, x.values, x.parameters);
}

/// The types that `value` is cast to after its source, in order.
std::vector<ElementType> casts_of(Value value) {
  std::vector<ElementType> types;
  for (; is_map(value, ScalarOp::cast); value = value.operand(0)) types.insert(types.begin(), value.element());
  return types;
}

}  // namespace

Value dequantized_source(Value value) {
  const auto is_plain_float = [](Value x) { return is_half(x.element()) || x.element() == ElementType::f32; };
  while (is_map(value, ScalarOp::cast) && is_plain_float(value) && is_plain_float(value.operand(0)))
    value = value.operand(0);
  return is_any_of<Dequantize, Center>(value.node().operation()) ? value : Value();
}

Value with_dequantize_last(Value value) {
  if (is_any_of<Dequantize, Center>(value.node().operation())) return with_least_parameters(value);
  const auto* joins = value.as<Concat>();
  if ((joins == nullptr && !is_view(value)) || !dequantized_source(value.operand(0))) return value;
  const Values& operands = value.node().operands();
  const std::vector<ElementType> casts = casts_of(operands.front());
  const auto is_plain = [&](Value x) { return casts_of(x) == casts && x.type().element_count() != 0; };
  if (!std::ranges::all_of(operands, is_plain)) return value;
  const std::optional<Parts> x = joins != nullptr ? pass_concat(operands, joins->axis) : pass_view(value);
  if (!x) return value;
  Value result = quantization(x->operation, x->values, x->parameters);
  for (const ElementType type : casts) result = cast(result, type);
  return result.type() == value.type() ? result : value;
}

bool delay_dequantize(Function& function) {
  const auto dequantizes = [](const auto& node) { return is_any_of<Dequantize, Center>(node->operation()); };
  if (std::ranges::none_of(function.nodes(), dequantizes)) return false;
  return rewrite_values(function, [](Value value) {
    const Value moved = with_dequantize_last(value);
    return moved == value ? Value() : moved;
  });
}

}  // namespace onnxc::passes
