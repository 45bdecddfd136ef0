#include "compiler/frontend/ops/near_zero.h"

#include <limits>
#include <numbers>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/region.h"

namespace onnxc::frontend::ops {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
/// Below this both functions round to `x`, even in f64. Their formulas would underflow, and lose the sign of zero.
constexpr double negligible = 1e-17;

Value unless_negligible(Value x, Value y) { return select(is_below(unary(ScalarOp::abs, x), negligible), x, y); }

Value log_add_exp(Value a, Value b) {
  const Value correction = finite_log1p(unary(ScalarOp::exp, -unary(ScalarOp::abs, a - b)));
  // Equal infinities have no difference.
  return select(is_same(a, b), a + std::numbers::ln2, maximum(a, b) + correction);
}

/// A scan by doubling: after a trip with some distance, each element stands for the twice that many that end in it.
/// A running sum of exponentials would need one shift for all prefixes, under which the early ones vanish.
Value log_cum_sum_exp(Op& op) {
  ir::Function& function = op.function();
  const Value x = widened(op.input(0));
  require_float(x);
  const int64_t axis = op.axis(x.rank(), 0);
  const auto is_short = [&](Value distance) { return is_below(distance, size_as(distance, x.dim(axis))); };
  const Value one = int_scalar(function, 1);
  const Values results = make_loop(
      int_scalar(function, std::numeric_limits<int64_t>::digits), is_short(one), {x, one}, [&](const LoopBody& loop) {
        const Value sums = loop.carried[0];
        const Value distance = loop.carried[1];
        Formula formula(loop.function, sums.shape());
        const Expr source = Expr(formula.index(axis)) - formula.read(distance, {});
        const Expr earlier = formula.read_at(sums, replacing(as_exprs(formula.index()), axis, source));
        const Value shifted =
            formula.finish(select(in_bounds(source, sums.dim(axis)), earlier, like(earlier, -infinity)));
        return LoopStep{{log_add_exp(sums, shifted), distance * 2}, {}, is_short(distance * 2)};
      });
  return cast(results.front(), op.input(0).element());
}

Builder in_wide_floats(Value (*apply)(Value)) {
  return [apply](Op& op) {
    const Value x = op.input(0);
    require_float(x);
    return cast(apply(widened(x)), x.element());
  };
}

}  // namespace

Value expm1_up_to_one(Value x) {
  const Value t = unary(ScalarOp::tanh, x * 0.5);
  return (t + t) / (1 - t);
}

Value expm1(Value x) {
  return unless_negligible(
      x, select(is_below(unary(ScalarOp::abs, x), 1), expm1_up_to_one(x), unary(ScalarOp::exp, x) - 1));
}

Value finite_log1p(Value x) {
  // The second term makes up for the rounding of the sum.
  const Value sum = x + 1;
  return unary(ScalarOp::log, sum) + (x - (sum - 1)) / sum;
}

Value log1p(Value x) {
  const Value ordinary = both(is_above(x, -1), is_below(x, infinity));
  return unless_negligible(x, select(ordinary, finite_log1p(x), unary(ScalarOp::log, x + 1)));
}

void add_near_zero(Table& table) {
  table.add("Expm1", since(29), in_wide_floats(expm1));
  table.add("Log1p", since(29), in_wide_floats(log1p));
  table.add("LogCumSumExp", since(29), log_cum_sum_exp);
}

}  // namespace onnxc::frontend::ops
