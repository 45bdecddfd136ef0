#include "backends/kernel/contraction_form.h"

#include "compiler/ir/packing.h"

namespace onnxc::kernel {
namespace {

using namespace ir;
using Form = ContractionForm;

int64_t in_word(const Node& node) { return elements_in_word(node.operand(0).element()); }
int64_t panel_of(const Node& node) { return node.operand(1).dim(-1).value() / in_word(node); }

/// `index` in a tensor whose leading axes broadcast.
Dim broadcast_position(std::vector<Dim> index, const Shape& shape) {
  index.resize(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) index[axis] = 0;
  }
  return flatten_index(index, shape);
}

/// Sets what follows from the result's index at a batch and a row, and at their first column.
void place_result(Form& form, std::vector<Dim> index, const Shape& shape, const Expr& epilogue) {
  form.result_start = flatten_index(index, shape);
  index.back() = index.back() + Dim::index(Form::column, form.columns);
  form.epilogue = at_index(epilogue, index);
}

Form matmul_form(const Node& node, const PackedMatMul& op) {
  const Shape& shape = node.result().shape();
  const Shape& packed = node.operand(1).shape();
  const size_t batch_axes = packed.size() - 3;
  const auto batch_shape = std::span(shape).first(batch_axes);
  const auto row_shape = std::span(shape).subspan(batch_axes, shape.size() - batch_axes - 1);
  Form form{.batches = product(batch_shape),
            .rows = product(row_shape),
            .columns = op.columns,
            .depth = op.format ? node.operand(0).dim(-1) : packed.end()[-2],
            .panel = op.format ? op.format->panel : panel_of(node),
            .run_exists = Expr::constant(ElementType::boolean, 1)};
  std::vector<Dim> index = unflatten_index(Dim::index(Form::batch, form.batches), batch_shape);
  form.weights_start = broadcast_position(index, packed);
  for (const Dim& part : unflatten_index(Dim::index(Form::row, form.rows), row_shape)) index.push_back(part);
  index.emplace_back(0);
  form.run_start = broadcast_position(index, node.operand(0).shape());
  place_result(form, index, shape, op.epilogue);
  return form;
}

Form conv_form(const Node& node, const PackedConv& op) {
  const Shape& shape = node.result().shape();
  const Shape& input = node.operand(0).shape();
  const Shape& packed = node.operand(1).shape();
  const Dim& groups = packed[0];
  const auto row_shape = std::span(shape).first(shape.size() - 1);
  Ints kernel = op.kernel;
  // Without padding or gaps, the taps along the last axis lie one after the other in memory.
  if (groups == 1 && op.dilations.back() == 1 && op.pads_before.back() == 0 && op.pads_after.back() == 0)
    kernel.back() = 1;
  Form form{.batches = groups,
            .rows = product(row_shape),
            .columns = floor_div(op.channels, groups),
            .taps = element_count(kernel),
            .depth = floor_div(packed[2], element_count(kernel)),
            .panel = panel_of(node),
            .run_exists = Expr::constant(ElementType::boolean, 1)};
  const Dim group = Dim::index(Form::batch, groups);
  form.weights_start = broadcast_position({group}, packed);
  std::vector<Dim> index = unflatten_index(Dim::index(Form::row, form.rows), row_shape);
  const std::vector<Dim> tap = unflatten_index(Dim::index(Form::tap, form.taps), to_shape(kernel));
  std::vector<Dim> source{index[0]};
  for (size_t k = 0; k < kernel.size(); ++k) {
    source.push_back(index[1 + k] * op.strides[k] + tap[k] * op.dilations[k] - op.pads_before[k]);
    if (op.pads_before[k] == 0 && op.pads_after[k] == 0) continue;
    form.run_exists = form.run_exists && in_bounds(source.back(), input[1 + k]);
  }
  source.push_back(group * floor_div(input.back(), groups));
  form.run_start = flatten_index(source, input);
  index.push_back(group * form.columns);
  place_result(form, index, shape, op.epilogue);
  return form;
}

}  // namespace

ContractionForm contraction_form(const Node& node) {
  const auto* matmul = node.as<PackedMatMul>();
  return matmul != nullptr ? matmul_form(node, *matmul) : conv_form(node, *node.as<PackedConv>());
}

}  // namespace onnxc::kernel
