#include "compiler/ir/sampling.h"

#include <algorithm>

#include "compiler/ir/formula.h"
#include "compiler/support/error.h"

namespace onnxc::ir {
namespace {

/// Those of a cubic filter along one axis, or of a linear one along two. With more, a pass for each axis is less work.
constexpr int64_t few_terms = 4;
/// Those of a cubic filter along two axes. A kernel's code grows with each.
constexpr int64_t most_fixed_terms = 16;

bool is_wide_float(ElementType type) { return type == ElementType::f32 || type == ElementType::f64; }

void check_tables(const Type& positions, const Type& weights, ElementType element, int64_t rank) {
  if (positions.element != ElementType::i32 || positions.rank() != rank || !is_wide_float(element) ||
      weights != Type{element, positions.shape}) {
    fail("{} and {} are no positions and weights of taps", positions.to_string(), weights.to_string());
  }
}

/// Filters the axes from `op.axes[first]` up to but not including `op.axes[end]` in one formula.
Value filter_axes(const Resample& op, const Values& operands, Value x, size_t first, size_t end) {
  Shape shape = x.shape();
  for (size_t k = first; k < end; ++k) shape[op.axes[k]] = operands[positions_operand(op, k)].dim(1);
  Formula formula(x.function(), shape);
  std::vector<Expr> source(formula.index().begin(), formula.index().end());
  const std::function<Expr(size_t)> filtered = [&](size_t k) {
    if (k == end) return cast(formula.read_at(x, source), operands.back().element());
    const Value positions = operands[positions_operand(op, k)];
    return sum_over_taps(positions.dim(0), [&](const Dim& tap) {
      const std::vector<Dim> entry{tap, formula.index(op.axes[k])};
      source[op.axes[k]] = formula.read(positions, entry);
      const Expr weight = formula.read(operands[weights_operand(op, k)], entry);
      return weight * filtered(k + 1);
    });
  };
  return formula.finish(filtered(first));
}

}  // namespace

Type type_of(const Resample& op, std::span<const Type* const> operands) {
  if (op.axes.empty() || operands.size() != positions_operand(op, op.axes.size()))
    fail("resampling takes the data, and two tables for each axis");
  Type result{operands.back()->element, operands[0]->shape};
  if (!is_float(operands[0]->element) && !is_integer(operands[0]->element)) fail("only numbers can be resampled");
  for (size_t k = 0; k < op.axes.size(); ++k) {
    if (op.axes[k] <= (k == 0 ? -1 : op.axes[k - 1]) || op.axes[k] >= result.rank())
      fail("the axes must ascend, and be below {}", result.rank());
    const Type& positions = *operands[positions_operand(op, k)];
    check_tables(positions, *operands[weights_operand(op, k)], result.element, 2);
    result.shape[op.axes[k]] = positions.shape[1];
  }
  return result;
}

Type type_of(const SamplePoints& op, std::span<const Type* const> operands) {
  if (operands.empty() || operands[0]->rank() < 3 ||
      operands.size() != positions_operand(op, operands[0]->shape.size() - 2)) {
    fail("sampling takes images, their choice, and two tables for each spatial axis");
  }
  const Type &images = *operands[0], &choice = *operands[1];
  if (choice.element != ElementType::i64 || choice.rank() != 1) fail("the choice of images must be a vector of int64");
  Shape shape(std::max<int64_t>(operands.back()->rank(), 2), 1);
  shape[0] = choice.shape[0];
  shape[1] = op.channels_last ? images.shape.back() : images.shape[1];
  for (size_t k = 0; k + 2 < images.shape.size(); ++k) {
    const Type& positions = *operands[positions_operand(op, k)];
    check_tables(positions, *operands[weights_operand(op, k)], images.element, std::ssize(shape));
    bool fits = positions.shape[0] == shape[0];
    for (size_t axis = 2; axis < shape.size(); ++axis) {
      const Dim& own = positions.shape[axis - 1];
      if (shape[axis] == 1) shape[axis] = own;
      fits = fits && (own == 1 || own == shape[axis]);
    }
    if (!fits) fail("the table {} does not fit the other operands", positions.to_string());
  }
  return {images.element, shape};
}

bool has_fixed_terms(const Node& node) {
  const SamplePoints& op = *node.as<SamplePoints>();
  const Dim points = product(std::span(node.result().shape()).subspan(2));
  Dim terms = 1;
  for (size_t k = 0; k + 2 < node.operand(0).shape().size(); ++k) {
    const Value table = node.operand(positions_operand(op, k));
    if (product(points_in_table(table.shape())) != points) return false;
    terms = terms * table.dim(-1);
  }
  return op.combine == ReduceKind::sum && terms.is_constant() && terms != 0 && terms.value() <= most_fixed_terms;
}

Expr sum_over_taps(const Dim& taps, const std::function<Expr(const Dim&)>& term) {
  if (!taps.is_constant() || taps == 0 || taps.value() > few_terms) return Expr::reduce(ReduceKind::sum, taps, term);
  Expr sum = term(0);
  for (int64_t tap = 1; tap < taps.value(); ++tap) sum = sum + term(tap);
  return sum;
}

Value as_formulas(const Resample& op, const Values& operands) {
  const auto taps = [&](size_t k) {
    return std::min(operands[positions_operand(op, k)].dim(0).range().max, few_terms + 1);
  };
  Value x = operands[0];
  for (size_t end = op.axes.size(); end > 0;) {
    size_t first = end - 1;
    for (int64_t terms = taps(first); first > 0 && terms * taps(first - 1) <= few_terms;) terms *= taps(--first);
    x = filter_axes(op, operands, x, first, end);
    end = first;
  }
  return x;
}

Value as_formulas(const SamplePoints& op, const Values& operands, const Shape& shape) {
  const Value images = operands[0];
  const size_t spatial_axes = images.shape().size() - 2;
  Formula formula(images.function(), shape);
  std::vector<Expr> source(images.rank(), formula.index(1));
  source[0] = formula.read(operands[1], {formula.index(0)});
  const Expr nothing = Expr::constant(identity_of(op.combine, images.element()));
  const std::function<Expr(size_t, const Expr&)> terms = [&](size_t k, const Expr& outer_weight) {
    if (k == spatial_axes) return outer_weight * formula.read_at(images, source);
    const Value positions = operands[positions_operand(op, k)];
    return Expr::reduce(op.combine, positions.dim(-1), [&](const Dim& tap) {
      std::vector<Dim> entry = formula.index();
      entry.erase(entry.begin() + 1);
      entry.push_back(tap);
      const Expr position = formula.read_broadcast(positions, entry);
      const Expr weight = formula.read_broadcast(operands[weights_operand(op, k)], entry);
      source[k + (op.channels_last ? 1 : 2)] = position;
      const Expr inner = terms(k + 1, k == 0 ? weight : outer_weight * weight);
      return select(less_equal(Expr::constant(ElementType::i32, 0), position), inner, nothing);
    });
  };
  return formula.finish(terms(0, {}));
}

}  // namespace onnxc::ir
