#include "compiler/frontend/ops/reduction.h"

#include <algorithm>
#include <limits>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/sizes.h"

namespace onnxc::frontend::ops {
namespace {

/// Reduces over ascending axes, which stay with size 1.
using Reducer = Value (*)(Value x, const Ints& axes);

Value sum(Value x, const Ints& axes) { return reduce(ReduceKind::sum, x, axes); }

/// For the reductions that take a root or a logarithm, which ONNX allows of integers too.
Value real(Value x) { return is_float(x.element()) ? x : cast(x, ElementType::f64); }

Value log_sum_exp(Value input, const Ints& axes) {
  const Value x = real(input);
  const Value top = reduce(ReduceKind::max, x, axes);
  const Value finite = is_below(unary(ScalarOp::abs, top), std::numeric_limits<double>::infinity());
  const Value shift = select(finite, top, scalar_like(x, 0));
  return unary(ScalarOp::log, sum(unary(ScalarOp::exp, x - shift), axes)) + shift;
}

/// Truncates, and is exact although the sum may not fit in any integer type.
Value integer_mean(Value x, const Ints& axes) {
  if (bit_width(x.element()) < 64) return mean(cast(x, ElementType::i64), axes);
  const Value count = size_as(x, product(permuted(x.shape(), axes)));
  const Value rests = sum(map(ScalarOp::rem, {x, count}), axes);
  const Value whole = sum(x / count, axes) + rests / count;
  if (is_unsigned_integer(x.element())) return whole;
  // A fraction of the other sign takes the whole part one step toward zero.
  const Value step = unary(ScalarOp::sign, map(ScalarOp::rem, {rests, count}));
  return select(is_below(unary(ScalarOp::sign, whole) * step, 0), whole + step, whole);
}

struct ReduceEntry {
  std::string_view name;
  /// The opset in which the axes became an input.
  int64_t moved;
  Reducer apply;
};

constexpr ReduceEntry reduce_entries[] = {
    {"ReduceSum", 13, sum},
    {"ReduceMean", 18,
     [](Value x, const Ints& axes) { return is_float(x.element()) ? mean(x, axes) : integer_mean(x, axes); }},
    {"ReduceProd", 18, [](Value x, const Ints& axes) { return reduce(ReduceKind::product, x, axes); }},
    {"ReduceMin", 18, [](Value x, const Ints& axes) { return reduce(ReduceKind::min, x, axes); }},
    {"ReduceMax", 18, [](Value x, const Ints& axes) { return reduce(ReduceKind::max, x, axes); }},
    {"ReduceL1", 18, [](Value x, const Ints& axes) { return sum(unary(ScalarOp::abs, x), axes); }},
    {"ReduceL2", 18, [](Value x, const Ints& axes) { return unary(ScalarOp::sqrt, sum(real(x) * real(x), axes)); }},
    {"ReduceSumSquare", 18, [](Value x, const Ints& axes) { return sum(x * x, axes); }},
    {"ReduceLogSum", 18, [](Value x, const Ints& axes) { return unary(ScalarOp::log, sum(real(x), axes)); }},
    {"ReduceLogSumExp", 18, log_sum_exp},
};

/// Splits each axis in a kept and a reduced one, of which one has size 1.
Value reduce_at_run_time(Value x, const Axes& axes, Reducer apply) {
  Shape pairs;
  Shape kept;
  Ints reduced;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    kept.push_back(named(x.function(), choose(axes.has(axis), 1, x.dim(axis))));
    pairs.push_back(kept.back());
    pairs.push_back(named(x.function(), choose(axes.has(axis), x.dim(axis), 1)));
    reduced.push_back(2 * axis + 1);
  }
  return regroup(apply(regroup(x, pairs), reduced), kept);
}

Value reduce_axes(Op& op, const ReduceEntry& entry) {
  const Value input = op.input(0);
  const Value x = input.element() == ElementType::boolean ? cast(input, ElementType::u8) : widened(input);
  Value list = op.list("axes", 1, entry.moved);
  if (!list || product(list.shape()) == 0)
    list = op.flag("noop_with_empty_axes") ? int_list(op.function(), Ints()) : Value();
  const Axes axes(op.function(), list, x.rank());
  std::optional<Ints> fixed = axes.fixed();
  if (fixed) std::ranges::sort(*fixed);
  Value result = fixed ? entry.apply(x, *fixed) : reduce_at_run_time(x, axes, entry.apply);
  if (input.element() == ElementType::boolean && entry.name == "ReduceMin") result = minimum(result, 1);
  result = cast(result, input.element());
  return op.flag("keepdims", true) ? result : regroup(result, axes.removed_from(result.shape()));
}

Value arg_reduce(Op& op, ReduceKind kind) {
  const Value x = op.input(0);
  const int64_t axis = op.axis(x.rank(), 0);
  const Value positions = arg_extreme(kind, x, axis, op.flag("select_last_index"));
  return op.flag("keepdims", true) ? positions : squeeze(positions, axis);
}

Value hardmax(Value x, int64_t axis) {
  const Value positions = along_axis(iota(x.function(), x.dim(axis)), x, axis);
  return cast(is_same(positions, arg_extreme(ReduceKind::max, x, axis)), x.element());
}

/// Before opset 13, all axes from the given one on count as one.
Builder row_operator(Value (*apply)(Value, int64_t)) {
  return [apply](Op& op) {
    const Value x = op.input(0);
    require_float(x);
    return op.opset() >= 13 ? apply(x, op.axis(x.rank(), -1)) : over_trailing_axes(apply, x, op.axis(x.rank(), 1));
  };
}

Value accumulate_along(const Op& op, ReduceKind kind, Value x, int64_t axis) {
  return x.function().make(Scan{kind, axis, op.flag("exclusive"), op.flag("reverse")}, {x});
}

Value accumulate(Op& op, ReduceKind kind) {
  const Value input = op.input(0);
  const Value x = widened(input);
  const Axes axes(op.function(), as_scalar(op.input(1)), x.rank());
  if (const auto fixed = axes.fixed()) return cast(accumulate_along(op, kind, x, fixed->front()), input.element());
  return cast(regroup(accumulate_along(op, kind, regroup(x, axes.around(x.shape())), 1), x.shape()), input.element());
}

}  // namespace

Value arg_extreme(ReduceKind kind, Value x, int64_t axis, bool last) {
  return x.function().make(ArgReduce{kind, axis, last}, {bit_width(x.element()) < 8 ? as_f32(x) : widened(x)});
}

Value log_softmax(Value input, int64_t axis) {
  const Value x = widened(input);
  const Value shifted = x - reduce(ReduceKind::max, x, {axis});
  // The 1 that the maximum gives stays out of the sum, so that a probability near 1 keeps its logarithm.
  const Value is_top = is_same(shifted, scalar_like(x, 0));
  const Value others = sum(select(is_top, scalar_like(x, 0), unary(ScalarOp::exp, shifted)), {axis});
  const Value ties = sum(cast(is_top, x.element()), {axis}) - 1;
  return cast(shifted - unary(ScalarOp::log1p, others + ties), input.element());
}

Value softmax(Value x, int64_t axis) { return cast(x.function().make(Softmax{axis}, {widened(x)}), x.element()); }

Value over_trailing_axes(Value (*apply)(Value, int64_t), Value x, int64_t first) {
  const Shape rows = joined(axes_of(x.shape(), 0, first), {product(axes_of(x.shape(), first))});
  return regroup(apply(regroup(x, rows), first), x.shape());
}

Value any_along(Value mask, const Ints& axes) {
  return cast(reduce(ReduceKind::max, cast(mask, ElementType::u8), axes), ElementType::boolean);
}

Value running(ReduceKind kind, Value x, int64_t axis) { return x.function().make(Scan{kind, axis}, {x}); }

void add_reductions(Table& table) {
  for (const ReduceEntry& entry : reduce_entries) {
    table.add(entry.name, since(1), [&entry](Op& op) { return reduce_axes(op, entry); }).shaped_by({1});
  }
  table.add("ArgMax", since(1), [](Op& op) { return arg_reduce(op, ReduceKind::max); });
  table.add("ArgMin", since(1), [](Op& op) { return arg_reduce(op, ReduceKind::min); });
  table.add("Softmax", since(1), row_operator(softmax));
  table.add("LogSoftmax", since(1), row_operator(log_softmax));
  table.add("Hardmax", since(1), row_operator(hardmax));
  table.add("CumSum", since(11), [](Op& op) { return accumulate(op, ReduceKind::sum); }).shaped_by({1});
  table.add("CumProd", since(26), [](Op& op) { return accumulate(op, ReduceKind::product); }).shaped_by({1});
}

}  // namespace onnxc::frontend::ops
