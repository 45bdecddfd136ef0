#include "backends/gpu/kernels/contraction_operands.h"

#include "backends/gpu/kernels/warp_tile.h"
#include "backends/kernel/elements.h"
#include "compiler/ir/packing.h"

namespace onnxc::backends::gpu {
namespace {

using ir::Expr;
using Form = kernel::ContractionForm;

/// Runs along the depth of one tap. It follows the indices of the form.
constexpr int64_t depth_index = Form::tap + 1;

}  // namespace

ContractionOperands::ContractionOperands(ThreadBlock& block, const Form& form) : block_(block), form_(form) {
  if (const auto* matmul = block.node().as<ir::PackedMatMul>()) format_ = matmul->format;
}

ElementType ContractionOperands::loaded_type() const {
  return format_ ? ElementType::f32 : block_.node().operand(1).element();
}

ElementType ContractionOperands::multiplied_type() const {
  if (format_) return block_.requested_precision();
  const auto* matmul = block_.node().as<ir::PackedMatMul>();
  const bool may_round = matmul != nullptr ? matmul->round_left : block_.node().as<ir::PackedConv>()->round_left;
  return may_round && block_.options().tensor_cores ? loaded_type() : ElementType::f32;
}

ContractionOperands::Step ContractionOperands::step_at(const Value& k, const Dim& tap_length) {
  const Value exists = k < block_.size(form_.taps * tap_length);
  if (form_.taps == 1) return {0, k, exists};
  return {quotient(k, block_.size(tap_length)), remainder(k, block_.size(tap_length)), exists};
}

Value ContractionOperands::left(const Value& row, const Step& step, int64_t lanes) {
  const Expr element = transform(form_.run, [&](const Expr& part) -> std::optional<Expr> {
    if (part.kind() != Expr::Kind::load) return std::nullopt;
    return Expr::load(0, ElementType::f32, part.argument(0) + Dim::index(depth_index, form_.depth));
  });
  Value result;
  block_.emitter().with_indices(Form::row, {row}, [&] {
    block_.emitter().with_indices(Form::tap, {step.tap}, [&] {
      result = block_.evaluate(element, depth_index, step.within, lanes, form_.depth,
                               step.exists & (row < block_.size(form_.rows)));
    });
  });
  return result;
}

Value ContractionOperands::weights(const Step& step, const Value& column) {
  const Variable result(
      block_.builder(),
      {loaded_type() == ElementType::f32 ? Base::f32 : Base::i32, format_ ? depth_lanes() : vector_lanes}, 0);
  const Value in_depth = step.exists & (step.within < block_.size(form_.depth));
  block_.builder().when(in_depth & (column < block_.size(form_.columns)), [&] {
    block_.emitter().with_indices(Form::column, {column},
                                  [&] { result.set(format_ ? dequantize_word(step) : load_panel(step, column)); });
  });
  return result.get();
}

Value ContractionOperands::widened(const Value& weights) {
  return loaded_type() == ElementType::f32 ? weights : widen_pairs(block_, loaded_type(), weights);
}

Value ContractionOperands::load_panel(const Step& step, const Value& column) {
  const Value run = (quotient(column, form_.panel) * form_.taps + step.tap) * block_.size(form_.depth);
  const Value row = (run + step.within) * form_.panel;
  const Value start = block_.emitter().emit(form_.weights_start) + row;
  const Value address =
      offset(block_.frame().operand(1), start + remainder(column, form_.panel), kernel::storage_base(loaded_type()));
  return block_.builder().load({loaded_type() == ElementType::f32 ? Base::f32 : Base::i32, vector_lanes}, address);
}

// The formulas of a word's elements have their loads in common.
Value ContractionOperands::dequantize_word(const Step& step) {
  const Dim word = Dim::index(depth_index, ceil_div(form_.depth, depth_lanes()));
  const auto read = [&](const Expr& position) {
    return Expr::load(1, ElementType::u32, form_.weights_start + position);
  };
  Values elements;
  block_.emitter().with_indices(depth_index, {quotient(step.within, depth_lanes())}, [&] {
    for (int64_t k = 0; k < depth_lanes(); ++k) {
      elements.push_back(block_.emitter().emit(ir::block_element(*format_, form_.depth, read, word * depth_lanes() + k,
                                                                 Dim::index(Form::column, form_.columns))));
    }
  });
  return joined(elements);
}

}  // namespace onnxc::backends::gpu
