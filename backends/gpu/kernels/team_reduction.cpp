#include "backends/gpu/kernels/team_reduction.h"

#include "backends/kernel/elements.h"
#include "backends/kernel/long_sum.h"
#include "compiler/ir/packing.h"
#include "compiler/ir/positions.h"
#include "passes/analysis/loop_nest.h"

namespace onnxc::backends::gpu {
namespace {

using ir::Expr;

/// A larger formula is bound by arithmetic, and would only compile slower with vectors.
constexpr int64_t largest_vector_formula = 80;

/// Binds the indices of the first reductions of `nest`.
void with_steps(kernel::FormulaEmitter& emitter, std::span<const Expr> nest, std::span<const Value> steps,
                const ThreadBlock::Body& body) {
  if (nest.empty()) return body();
  emitter.with_indices(nest.front().bound_index(), {steps.front()},
                       [&] { with_steps(emitter, nest.subspan(1), steps.subspan(1), body); });
}

}  // namespace

int64_t lanes_for(const Expr& element, int64_t index, const Dim& extent) {
  if (mod(extent, vector_lanes) != 0 || scattered_loads(element, index) > 0 ||
      passes::formula_size(element) > largest_vector_formula) {
    return 1;
  }
  bool has_halves = ir::is_half(element.type());
  for_each_part(element, [&](const Expr& part) {
    has_halves = has_halves || (part.kind() == Expr::Kind::load && ir::is_half(part.type()) && part.depends_on(index));
  });
  return has_halves ? power_of_two_in(extent, 2 * vector_lanes) : vector_lanes;
}

Value reduce_in_team(ThreadBlock& block, const SharedReduction& shared, Team team) {
  kernel::Builder& builder = block.builder();
  kernel::FormulaEmitter& emitter = block.emitter();
  const Expr& reduction = shared.expr;
  const std::vector<Expr> nest = nest_of(reduction);
  const Expr& element = nest.back().argument(0);
  const int64_t index = nest.back().bound_index();
  Shape extents = extents_of(nest);
  const bool wide = team.stride == 1 && likely_steps(reduction) > static_cast<double>(team.size);
  const int64_t lanes = wide ? lanes_for(element, index, extents.back()) : 1;
  extents.back() = floor_div(extents.back(), lanes);

  const ElementType type = summed_as(reduction.type());
  const auto combine = [&](const Value& a, const Value& b) {
    return kernel::apply(combiner_of(reduction.reduce_kind()), type, {a, b}, type);
  };
  const kernel::Type partial_type{kernel::register_base(type), lanes};
  const Value neutral = element_constant(builder, identity_of(reduction.reduce_kind(), reduction.type()));
  const Variable partial(builder, partial_type, neutral);
  const auto take_step = [&](const Value& step) {
    const Values at = block.frame().unflatten(step, extents);
    with_steps(emitter, std::span(nest).first(nest.size() - 1), at, [&] {
      emitter.with_vector(index, at.back() * lanes, lanes, {}, [&] {
        const Value next = emitter.emit(element);
        partial.set(combine(partial.get(), next));
      });
    });
  };
  const auto take_steps = [&](const Value& first, const Value& count) {
    partial.set(neutral);
    builder.loop(first + block.member(team), first + count, team.size, take_step);
    return partial.get();
  };
  const int64_t piece = kernel::most_running_terms * team.size;
  const bool is_long_sum =
      reduction.reduce_kind() == ir::ReduceKind::sum && is_float(type) && product(extents).range().max > piece;
  builder.when(0 < block.size(min(shared.is_reached, product(extents))), [&] {
    emitter.with_indices(0, {}, [&] {
      emitter.hoist(element);
      const Value steps = block.size(product(extents));
      partial.set(is_long_sum ? sum_in_blocks(builder, partial_type, steps, piece, take_steps) : take_steps(0, steps));
    });
  });
  const Value total = block.combine({fold_lanes(partial.get(), combine)}, team, combine).front();
  return type == reduction.type() ? total : kernel::apply(ir::ScalarOp::cast, type, {total}, reduction.type());
}

}  // namespace onnxc::backends::gpu
