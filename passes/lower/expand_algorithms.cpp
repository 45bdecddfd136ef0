#include "passes/lower/expand_algorithms.h"

#include <algorithm>
#include <numbers>

#include "compiler/ir/build.h"
#include "compiler/ir/formula.h"
#include "passes/pipeline/matcher.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// Between these lengths a transform is a matrix product. Shorter ones are cheap enough to sum in f64, and the matrix
/// of a longer one would take too much memory.
constexpr Range matrix_lengths = {64, 4096};

/// The index along `axis` of a tensor of `shape`, in a form that broadcasts to it.
Value indices_along(Function& function, const Shape& shape, int64_t axis) {
  Shape line(shape.size(), 1);
  line[axis] = shape[axis];
  Formula formula(function, line);
  return formula.finish(formula.index(axis));
}

Value true_positions_by_scan(const TruePositions& op, Value mask) {
  Function& function = mask.function();
  const Value before = function.make(Scan{.exclusive = true}, {cast(mask, ElementType::i64)});
  const Value places = select(mask, before, scalar_like(before, -1));
  const Value blank = zeros(function, {ElementType::i64, {op.count}});
  return function.make(Scatter{}, {blank, places, indices_along(function, mask.shape(), 0)});
}

/// [samples, parts in, bins, parts out]: what each real or imaginary part of the input adds to each of the output.
Value fourier_factors(Function& function, const Fourier& op, const Shape& shape) {
  const Dim& n = op.length;
  const Value steps = cast(indices_along(function, {1, n}, 1), ElementType::f64);
  const Value angles = steps * (2 * std::numbers::pi) / cast(dims(function, {n}, {}), ElementType::f64);
  const Value sines = map(ScalarOp::sin, {op.inverse ? angles : -angles});
  // Row r is the cosine turned by r - 1 quarters, which is the part out less the part in.
  const Value circle = concat({-sines, map(ScalarOp::cos, {angles}), sines}, 0);
  Formula formula(function, shape);
  const Dim& sample = formula.index(0);
  Expr factor =
      formula.read(circle, {formula.index(3) - formula.index(1) + 1, mod(sample * formula.index(2), max(n, 1))});
  if (!op.inverse) return formula.finish(factor);
  // Half a spectrum also stands for its mirror image.
  if (op.onesided) factor = select(equal(sample, Dim(0)) || equal(2 * sample, n), factor, factor + factor);
  return formula.finish(factor / cast(Expr(n), ElementType::f64));
}

Value expanded(Value value) {
  if (const auto* op = value.as<TopK>()) {
    return along_last_axis(value.operand(0), op->axis, [&](Value rows) {
      return slice(value.function().make(Sort{op->descending}, {rows}), -1, 0, op->count);
    });
  }
  if (const auto* op = value.as<ArgReduce>()) return arg_reduce_by_reductions(*op, value.operand(0));
  if (const auto* op = value.as<TruePositions>()) return true_positions_by_scan(*op, value.operand(0));
  const auto* op = value.as<Fourier>();
  if (op == nullptr) return {};
  const Range lengths = op->length.range();
  return fourier_by_sums(*op, value.operand(0), matrix_lengths.min <= lengths.min && lengths.max <= matrix_lengths.max);
}

}  // namespace

bool expand_algorithms(Function& function) { return rewrite_values(function, expanded); }

Value along_last_axis(Value x, int64_t axis, const std::function<Value(Value)>& work) {
  Ints order = identity_permutation(x.rank());
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return transpose(work(transpose(x, order)), inverse_permutation(order));
}

Value arg_reduce_by_reductions(const ArgReduce& op, Value x) {
  Value hit = map(ScalarOp::equal, {x, reduce(op.kind, x, {op.axis})});
  if (is_float(x.element())) hit = map(ScalarOp::bit_or, {hit, map(ScalarOp::is_nan, {x})});
  const Value positions = indices_along(x.function(), x.shape(), op.axis);
  const Value miss = dims(x.function(), {op.last ? Dim(0) : x.dim(op.axis)}, {});
  return reduce(op.last ? ReduceKind::max : ReduceKind::min, select(hit, positions, miss), {op.axis});
}

Value fourier_by_sums(const Fourier& op, Value signal, bool as_matrix) {
  const Dim half = floor_div(op.length, 2) + 1;
  const bool to_real = op.onesided && op.inverse;
  const Dim samples = min(signal.dim(1), to_real ? half : op.length);
  const Shape result{signal.dim(0), op.onesided && !op.inverse ? half : op.length, to_real ? 1 : 2};
  const Dim depth = samples * signal.dim(2);
  const Value rows = reshaped(slice(signal, 1, 0, samples), {signal.dim(0), depth});
  const Value factors = reshaped(fourier_factors(signal.function(), op, {samples, signal.dim(2), result[1], result[2]}),
                                 {depth, result[1] * result[2]});
  const Value sums = as_matrix ? matmul(rows, cast(factors, rows.element()))
                               : reduce(ReduceKind::sum, unsqueeze(cast(rows, ElementType::f64), 2) * factors, {1});
  return cast(reshaped(sums, result), signal.element());
}

}  // namespace onnxc::passes
