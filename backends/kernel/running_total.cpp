#include "backends/kernel/running_total.h"

#include "backends/kernel/elements.h"

namespace onnxc::kernel {

Value empty_total(Builder& builder, const ir::Expr& reduction) {
  return element_constant(builder, identity_of(reduction.reduce_kind(), reduction.type()));
}

Value add_term(FormulaEmitter& emitter, const ir::Expr& reduction, const Value& total, const ir::Expr& term) {
  const ir::ScalarOp combiner = combiner_of(reduction.reduce_kind());
  const ElementType type = summed_as(reduction.type());
  const bool is_sum = combiner == ir::ScalarOp::add;
  const auto before = [&](const Value& value) { return total ? total : empty_total(*value.builder(), reduction); };
  if (is_sum && type == term.type() && is_float(type) && term.is(ir::ScalarOp::mul)) {
    const Value left = emitter.emit(term.argument(0));
    return mul_add(left, emitter.emit(term.argument(1)), before(left));
  }
  const Value value = emitter.emit(term);
  // A sum must start from 0 all the same, which turns -0 into 0.
  return total || is_sum ? apply(combiner, type, {before(value), value}, type) : value;
}

}  // namespace onnxc::kernel
