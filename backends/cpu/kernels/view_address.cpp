#include "backends/cpu/kernels/view_address.h"

#include "backends/kernel/elements.h"

namespace onnxc::backends::cpu {

using namespace kernel;
using ir::Expr;

Value address_of(Frame& frame, FormulaEmitter& emitter, const Expr& view, const Value& zeros) {
  if (view.kind() == Expr::Kind::constant) return zeros;
  if (view.kind() == Expr::Kind::load) {
    return offset(frame.operand(view.operand()), emitter.emit(view.argument(0)),
                  storage_base(frame.node().operand(view.operand()).element()));
  }
  // A position may itself be read from memory, which only the chosen side may do.
  const Variable address(frame.builder(), {Base::pointer}, frame.operand(0));
  const auto side = [&](size_t k) {
    return [&, k] {
      emitter.with_indices(0, {}, [&] { address.set(address_of(frame, emitter, view.argument(k), zeros)); });
    };
  };
  frame.builder().when(emitter.emit(view.argument(0)), side(1), side(2));
  return address.get();
}

Value make_zeros(Frame& frame, const Dim& count, int64_t lanes) {
  const Dim length = ceil_div(count, lanes) * lanes;
  const Value zeros = frame.scratch(length);
  Builder& builder = frame.builder();
  builder.loop(0, frame.size(length), lanes,
               [&](const Value& at) { builder.store(offset(zeros, at), builder.as(0, {Base::f32, lanes})); });
  return zeros;
}

}  // namespace onnxc::backends::cpu
