#include "passes/prune/rows.h"

#include <algorithm>

#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/formula.h"
#include "compiler/support/error.h"
#include "passes/pipeline/matcher.h"

namespace onnxc::passes {
namespace {

using namespace ir;

std::optional<Dim> exact_quotient(const Dim& a, const Dim& b) {
  if (a == b) return Dim(1);
  if (b == 0) return std::nullopt;
  const Dim quotient = floor_div(a, b);
  return quotient * b == a ? std::optional(quotient) : std::nullopt;
}

/// A shape in which each index has an axis of its own.
struct SplitShape {
  Shape shape;
  /// For each of its axes, the one that it is a part of.
  Ints whole_axes;
  /// For each index, its axis.
  Ints index_axes;

  /// Without the sizes along which `value` broadcasts.
  [[nodiscard]] Shape for_value(Value value, int64_t rank) const {
    Shape own = shape;
    for (size_t k = 0; k < own.size(); ++k) {
      const int64_t axis = whole_axes[k] - (rank - value.rank());
      if (axis < 0 || value.dim(axis) == 1) own[k] = 1;
    }
    return own;
  }
};

/// Gives the indices `sizes`. Fails if one does not divide its axis, or if two overlap.
std::optional<SplitShape> try_split(const Rows& rows, const Shape& sizes) {
  SplitShape split{.index_axes = Ints(rows.indices.size())};
  for (int64_t axis = 0; axis < std::ssize(rows.shape); ++axis) {
    const auto add = [&](const Dim& size) {
      split.shape.push_back(size);
      split.whole_axes.push_back(axis);
    };
    std::vector<size_t> outer_first;
    for (size_t k = 0; k < rows.indices.size(); ++k) {
      if (rows.indices[k].axis == axis) outer_first.push_back(k);
    }
    if (outer_first.size() == 2 &&
        !exact_quotient(rows.indices[0].stride, rows.indices[1].stride * rows.indices[1].size)) {
      std::ranges::reverse(outer_first);
    }
    Dim rest = rows.shape[axis];
    for (const size_t k : outer_first) {
      const std::optional<Dim> outer = exact_quotient(rest, rows.indices[k].stride * rows.indices[k].size);
      if (!outer) return std::nullopt;
      if (*outer != 1) add(*outer);
      split.index_axes[k] = std::ssize(split.shape);
      add(sizes[k]);
      rest = rows.indices[k].stride;
    }
    if (rest != 1) add(rest);
  }
  return split;
}

SplitShape split(const Rows& rows, const Shape& sizes) {
  std::optional<SplitShape> result = try_split(rows, sizes);
  ONNXC_ASSERT(result.has_value());
  return std::move(*result);
}

Value look_up_rows(Value source, const SplitShape& result, const RowChoice& choice) {
  Formula formula(source.function(), result.shape);
  const std::vector<Dim> row = permuted(formula.index(), result.index_axes);
  std::vector<Expr> place(formula.index().begin(), formula.index().end());
  for (size_t k = 0; k < choice.tables.size(); ++k) {
    if (choice.tables[k]) place[result.index_axes[k]] = formula.read(choice.tables[k], row);
  }
  for (int64_t axis = 0; axis < source.rank(); ++axis) {
    if (source.dim(axis) == 1) place[axis] = Dim(0);
  }
  const Expr element = formula.read_at(source, place);
  if (!choice.filled) return formula.finish(element);
  return formula.finish(select(formula.read(choice.filled, row), element, Expr::constant(element.type(), 0)));
}

/// Whether `value` is a dequantization with one scale, by which a product knows that its operand is quantized.
bool is_dequantized_whole(Value value) {
  return is_any_of<Dequantize, Center>(value.node().operation()) && bit_width(value.operand(0).element()) == 8 &&
         std::ranges::all_of(std::span(value.node().operands()).subspan(1),
                             [](Value parameter) { return parameter.type().element_count() == 1; });
}

}  // namespace

bool Rows::uses_axis(int64_t axis) const { return std::ranges::count(indices, axis, &RowIndex::axis) > 0; }

Shape Rows::sizes() const {
  Shape result;
  for (const RowIndex& index : indices) result.push_back(index.size);
  return result;
}

Shape Rows::resized(const Shape& sizes) const {
  const SplitShape parts = split(*this, sizes);
  Shape result(shape.size(), 1);
  for (size_t k = 0; k < parts.shape.size(); ++k)
    result[parts.whole_axes[k]] = result[parts.whole_axes[k]] * parts.shape[k];
  return result;
}

std::optional<Rows> Rows::reshaped_to(const Shape& other) const {
  if (product(shape) != product(other)) return std::nullopt;
  Rows result{other, {}};
  for (const RowIndex& index : indices) {
    const Dim flat_stride = index.stride * product(std::span(shape).subspan(index.axis + 1));
    for (int64_t axis = 0;; ++axis) {
      if (axis == std::ssize(other)) return std::nullopt;
      const std::optional<Dim> stride = exact_quotient(flat_stride, product(std::span(other).subspan(axis + 1)));
      if (!stride || !exact_quotient(other[axis], *stride * index.size)) continue;
      result.indices.push_back({axis, index.size, *stride});
      break;
    }
  }
  return try_split(result, sizes()) ? std::optional(result) : std::nullopt;
}

Value take_rows(Value value, const Rows& rows, const RowChoice& choice) {
  const int64_t rank = std::ssize(rows.shape);
  if (is_dequantized_whole(value) && value.rank() == rank && !choice.filled) {
    Values operands = value.node().operands();
    operands[0] = take_rows(operands[0], rows, choice);
    return copy_node(value.function(), value.node(), operands).front();
  }
  const SplitShape before = split(rows, choice.from);
  const Value source = reshaped(value, before.for_value(value, rank));
  const Value taken = choice.tables.empty()
                          ? slice(source, before.index_axes.front(), choice.start, choice.to.front(), choice.step)
                          : look_up_rows(source, split(rows, choice.to), choice);
  return reshaped(taken, rows.resized(choice.to));
}

Value greatest_in_rows(Value value, const Rows& rows) {
  const SplitShape parts = split(rows, rows.sizes());
  const Shape own = parts.for_value(value, std::ssize(rows.shape));
  Ints others;
  for (int64_t axis = 0; axis < std::ssize(own); ++axis) {
    if (own[axis] != 1 && std::ranges::count(parts.index_axes, axis) == 0) others.push_back(axis);
  }
  Ints ascending = parts.index_axes;
  std::ranges::sort(ascending);
  const Value greatest = reshaped(reduce(ReduceKind::max, reshaped(value, own), others), permuted(own, ascending));
  return ascending == parts.index_axes ? greatest : swap_axes(greatest, 0, 1);
}

Value row_numbers(Function& function, const Rows& rows) {
  Formula formula(function, rows.shape);
  std::vector<Dim> row;
  for (const RowIndex& index : rows.indices) row.push_back(value_at(index, formula.index(), rows.shape));
  return formula.finish(flatten_index(row, rows.sizes()));
}

Dim value_at(const RowIndex& index, const std::vector<Dim>& place, const Shape& shape) {
  const Dim steps = floor_div(place[index.axis], index.stride);
  return shape[index.axis] == index.stride * index.size ? steps : mod(steps, index.size);
}

}  // namespace onnxc::passes
