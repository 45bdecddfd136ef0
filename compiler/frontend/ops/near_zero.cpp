// Exponentials and logarithms in forms that keep the digits of small numbers.

#include <limits>
#include <numbers>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/region.h"

namespace onnxc::frontend::ops {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

Value log_add_exp(Value a, Value b) {
  const Value correction = unary(ScalarOp::softplus, -unary(ScalarOp::abs, a - b));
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

}  // namespace

void add_near_zero(Table& table) {
  table.add("Expm1", since(29), [](Op& op) { return unary(ScalarOp::expm1, op.input(0)); });
  table.add("Log1p", since(29), [](Op& op) { return unary(ScalarOp::log1p, op.input(0)); });
  table.add("LogCumSumExp", since(29), log_cum_sum_exp);
}

}  // namespace onnxc::frontend::ops
