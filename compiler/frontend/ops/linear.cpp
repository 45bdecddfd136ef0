#include "compiler/frontend/ops/linear.h"

#include <cmath>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/indexing.h"
#include "compiler/frontend/ops/reduction.h"
#include "compiler/frontend/ops/region.h"

namespace onnxc::frontend::ops {
namespace {

Value scaled(Value x, float factor) {
  if (factor == 1) return x;
  if (!is_float(x.element()) && factor != std::trunc(factor)) fail("integers cannot be scaled by {}", factor);
  return x * factor;
}

/// Input 0 as f64 [matrices, n, n].
Value square_matrices(Op& op) {
  const Value x = op.input(0);
  require_float(x);
  require_rank_at_least(x, 2);
  const Dim& n = x.dim(-1);
  require_equal(op.function(), x.dim(-2), n, "the matrices must be square");
  return regroup(cast(x, ElementType::f64), {product(axes_of(x.shape(), 0, x.rank() - 2)), n, n});
}

/// [matrices, 1]: the row, from `k` on, with the largest element in column `k`.
Value pivot_rows(Value matrices, Value k) {
  const Value rows = iota(k.function(), matrices.dim(1));
  const Value candidates = select(is_at_most(k, rows), unary(ScalarOp::abs, gather(matrices, k, 2)), -1);
  return arg_extreme(ReduceKind::max, candidates, 1);
}

/// One step of Gaussian elimination on [matrices, n, n], with the largest pivot, and its factor of the determinant.
Values eliminate(Value matrices, Value determinant, Value k) {
  const Value rows = iota(k.function(), matrices.dim(1));
  const Value best = pivot_rows(matrices, k);
  const Value sources = select(is_same(rows, k), best, select(is_same(rows, best), k, rows));
  const Value swapped = gather_elements(matrices, broadcast_to(unsqueeze(sources, 2), matrices.shape()), 1);
  const Value pivot_row = gather(swapped, k, 1);
  const Value pivot = unsqueeze(gather(pivot_row, k, 1), 1);
  const Value clears = both(is_below(k, rows), is_above(unary(ScalarOp::abs, pivot), 0));
  const Value factors = select(clears, gather(swapped, k, 2) / pivot, 0);
  const Value remainder = swapped - unsqueeze(factors, 2) * unsqueeze(pivot_row, 1);
  return {remainder, determinant * select(is_same(best, k), pivot, -pivot)};
}

Value determinant(Op& op) {
  const Value matrices = square_matrices(op);
  const Values initial = {matrices, broadcast_to(scalar_like(matrices, 1), {matrices.dim(0), 1})};
  const Values results = make_loop(int_scalar(op.function(), matrices.dim(1)), {}, initial, [](const LoopBody& loop) {
    return LoopStep{eliminate(loop.carried[0], loop.carried[1], loop.trip)};
  });
  const Value x = op.input(0);
  return cast(regroup(results[1], axes_of(x.shape(), 0, x.rank() - 2)), x.element());
}

/// One step of Gauss-Jordan elimination, which makes column `k` that of the identity.
Value clear_column(Value matrices, Value k) {
  const Value best = pivot_rows(matrices, k);
  Formula scaling(k.function(), {matrices.dim(0), 1, matrices.dim(2)});
  const auto of_best = [&](const Expr& column) {
    return scaling.read_at(matrices, {scaling.index(0), scaling.read(best, {scaling.index(0), 0}), column});
  };
  const Expr pivot = of_best(scaling.read(k, {}));
  const Value pivot_row = scaling.finish(of_best(scaling.index(2)) / pivot);

  Formula formula(k.function(), matrices.shape());
  const Expr step = formula.read(k, {});
  const Expr row = formula.index(1);
  const Expr source = select(equal(row, formula.read(best, {formula.index(0), 0})), step, row);
  const auto own = [&](const Expr& column) { return formula.read_at(matrices, {formula.index(0), source, column}); };
  const Expr unit = formula.read_broadcast(pivot_row);
  const Expr factor = own(step);
  return formula.finish(select(equal(row, step), unit, own(formula.index(2)) - factor * unit));
}

Value inverse(Op& op) {
  const Value matrices = square_matrices(op);
  const Dim& n = matrices.dim(1);
  const Value numbers = iota(op.function(), n);
  const Value identity = cast(is_same(numbers, unsqueeze(numbers, 1)), matrices.element());
  const Value beside = concat({matrices, broadcast_to(identity, matrices.shape())}, 2);
  const Values results = make_loop(int_scalar(op.function(), n), {}, {beside}, [](const LoopBody& loop) {
    return LoopStep{{clear_column(loop.carried[0], loop.trip)}};
  });
  return cast(regroup(slice(results[0], 2, n, n), op.input(0).shape()), op.input(0).element());
}

/// Each row meets only the matrices that it selects, which are read where they lie.
Value grouped_matmul(Op& op) {
  const Value x = widened(op.input(0, 2));
  const Value given = op.flag("transB") ? swap_axes(op.input(1, 3), 1, 2) : op.input(1, 3);
  const Value weights = with_shape(given, replacing(given.shape(), 1, x.dim(1)), "the weights do not fit the input");
  const Value groups = with_shape(op.input(2, 2), {x.dim(0), op.input(2).dim(1)}, "there must be indices for each row");
  require_integer(groups, "the group indices");
  Formula formula(op.function(), joined(groups.shape(), {weights.dim(2)}));
  const Expr group = checked_index(formula.read(groups, axes_of(formula.index(), 0, 2)), weights.dim(0));
  Value y = formula.finish(Expr::reduce(ReduceKind::sum, x.dim(1), [&](const Dim& k) {
    const Expr weight = cast(formula.read_at(weights, {group, k, formula.index(2)}), x.element());
    return formula.read(x, {formula.index(0), k}) * weight;
  }));
  if (const Value bias = widened(op.optional_input(3)))
    y = y + gather(with_shape(bias, {weights.dim(0), weights.dim(2)}, "the bias does not fit the weights"), groups, 0);
  return cast(y, op.input(0).element());
}

}  // namespace

Value gemm(Op& op) {
  const auto operand = [&](size_t k, std::string_view transposed) {
    const Value matrix = k == 0 && op.opset() >= 29 ? op.input(k) : op.input(k, 2);
    return op.flag(transposed) && matrix.rank() > 1 ? swap_axes(matrix, -2, -1) : matrix;
  };
  const Value a = operand(0, "transA");
  const Value y = scaled(matmul(a, operand(1, "transB")), op.attribute("alpha", 1.0F));
  const Value bias = op.optional_input(2);
  const float beta = op.attribute("beta", 1.0F);
  return bias && beta != 0 ? y + fitting(scaled(bias, beta), y.shape()) : y;
}

void add_linear(Table& table) {
  table.add("MatMul", since(1), [](Op& op) {
    const Value a = op.input(0);
    return matmul(a, op.input(1));
  });
  table.add("Gemm", since(7), gemm);
  table.add("GroupedMatMul", since(29), grouped_matmul);
  table.add("Det", since(11), determinant);
  table.add("Inverse", microsoft, inverse);
}

}  // namespace onnxc::frontend::ops
