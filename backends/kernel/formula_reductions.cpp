// The reductions of FormulaEmitter.

#include "backends/kernel/elements.h"
#include "backends/kernel/formula_emitter.h"
#include "backends/kernel/long_sum.h"
#include "backends/kernel/running_total.h"
#include "compiler/ir/positions.h"

namespace onnxc::kernel {
namespace {

using ir::Expr;

/// Window loops up to this many steps in all, such as 5 by 5, are unrolled.
constexpr int64_t largest_unrolled = 25;
/// Independent sums that keep two adders with a latency of four cycles busy, without swelling the code.
constexpr int64_t partial_sums = 4;
/// Fewer steps take no longer one by one than it takes to fold the lanes of a vector.
constexpr int64_t fewest_steps_in_vector = 5;

/// The steps of a reduction and of those directly inside it, if that is a small constant.
std::optional<int64_t> unrolled_steps(const Expr& expr) {
  if (expr.reduction_depth() == 0) return 1;
  if (expr.kind() != Expr::Kind::reduce || !expr.extent().is_constant()) return std::nullopt;
  const std::optional<int64_t> inner = unrolled_steps(expr.argument(0));
  if (!inner || expr.extent().value() > largest_unrolled / *inner) return std::nullopt;
  return *inner * expr.extent().value();
}

bool has_reduction_along(const Expr& body, int64_t index) {
  bool found = false;
  for_each_part(body, [&](const Expr& part) {
    found = found || (part.kind() == Expr::Kind::reduce && (part.index_mask() & index_bit(index)) != 0);
  });
  return found;
}

bool suits_lanes(const Expr& reduction, int64_t lanes) {
  const int64_t steps = reduction.extent().range().max;
  if (lanes == 1 || has_reduction_along(reduction.argument(0), reduction.bound_index())) return false;
  return steps >= lanes ||
         (steps >= fewest_steps_in_vector && scattered_loads(reduction, reduction.bound_index()) == 0);
}

ElementType total_type(const Expr& reduction) { return summed_as(reduction.type()); }

Value combine(const Expr& reduction, const Value& a, const Value& b) {
  return apply(combiner_of(reduction.reduce_kind()), total_type(reduction), {a, b}, total_type(reduction));
}

}  // namespace

Value FormulaEmitter::emit_reduction(const Expr& reduction) {
  const bool vector = varies(reduction.index_mask());
  const bool scatters_terms =
      reduction == kept_.reduction && !ir::is_contiguous(kept_.position, reduction.bound_index());
  const bool across_lanes = !vector && !scatters_terms && suits_lanes(reduction, register_lanes_);
  const auto reduce = [&](const Value& first, const Value& count) {
    return across_lanes ? reduce_across_lanes(reduction, first, count) : reduce_in_order(reduction, first, count);
  };
  const int64_t block = most_running_terms * (across_lanes ? partial_sums * register_lanes_ : 1);
  const bool is_long_sum = reduction.reduce_kind() == ir::ReduceKind::sum && is_float(reduction.type()) &&
                           reduction.extent().range().max > block;
  const Type type{register_base(reduction.type()), vector ? state_.lanes : 1};
  const Variable total(builder_, type, empty_total(builder_, reduction));
  const Value steps = emit_dim(reduction.extent());
  builder_.when(0 < steps, [&] {
    scoped(state_, [&] {
      hoist(reduction.argument(0));
      total.set(is_long_sum ? sum_in_blocks(builder_, type, steps, block, reduce) : reduce(0, steps));
    });
  });
  if (total_type(reduction) == reduction.type()) return total.get();
  return apply(ir::ScalarOp::cast, total_type(reduction), {total.get()}, reduction.type());
}

void FormulaEmitter::emit_keeping_terms(const Expr& reduction, const Value& pointer, const Dim& position) {
  kept_ = {reduction, pointer, position};
  define(reduction, emit_reduction(reduction));
  kept_ = {};
}

Value FormulaEmitter::accumulate(const Expr& reduction, const Value& total) {
  const Expr& body = reduction.argument(0);
  if (reduction == kept_.reduction) store(kept_.pointer, first_lane(kept_.position), body);
  return add_term(*this, reduction, total, body);
}

Value FormulaEmitter::reduce_in_order(const Expr& reduction, const Value& first, const Value& count) {
  const Type type{register_base(reduction.type()), varies(reduction.index_mask()) ? state_.lanes : 1};
  const auto step = [&](const Value& at, Value total) {
    with_indices(reduction.bound_index(), {at}, [&] { total = accumulate(reduction, total); });
    return builder_.as(total, type);
  };
  if (unrolled_steps(reduction)) {
    Value total;
    for (int64_t at = 0; at < reduction.extent().value(); ++at) total = step(at, total);
    return total;
  }
  const Variable total(builder_, type, empty_total(builder_, reduction));
  builder_.loop(first, first + count, 1, [&](const Value& at) { total.set(step(at, total.get())); });
  return total.get();
}

Value FormulaEmitter::reduce_across_lanes(const Expr& reduction, const Value& first, const Value& count) {
  const Base base = register_base(reduction.type());
  const Value neutral = empty_total(builder_, reduction);
  const Variable wide(builder_, {base, partial_sums * register_lanes_}, neutral);
  const Variable single(builder_, {base, register_lanes_}, neutral);
  const Variable scalar(builder_, {base}, neutral);
  std::map<int64_t, const Variable*> used;
  for_each_vector(reduction.bound_index(), first, count, reduction.extent(), partial_sums * register_lanes_,
                  [&](const Value& /*at*/) {
                    const Variable& total = lanes() == 1 ? scalar : lanes() == register_lanes_ ? single : wide;
                    used[lanes()] = &total;
                    const Value before = total.get();
                    const Value after = accumulate(reduction, before);
                    total.set(mask() ? select(mask(), after, before) : after);
                  });
  const auto join = [&](const Value& a, const Value& b) { return combine(reduction, a, b); };
  Value result;
  for (auto entry = used.rbegin(); entry != used.rend(); ++entry) {
    const Value part = entry->second->get();
    result = result ? join(fold_lanes(result, join, part.lanes()), part) : part;
  }
  return fold_lanes(result, join);
}

}  // namespace onnxc::kernel
