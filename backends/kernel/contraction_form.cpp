#include "backends/kernel/contraction_form.h"

#include <numeric>

#include "compiler/ir/conv_weights.h"
#include "compiler/ir/left_operand.h"
#include "compiler/ir/packing.h"
#include "compiler/ir/rounded_blocks.h"

namespace onnxc::kernel {
namespace {

using namespace ir;
using Form = ContractionForm;

int64_t in_word(const Node& node) { return elements_in_word(node.operand(0).element()); }
int64_t panel_of(const Node& node) { return node.operand(1).dim(-1).value() / in_word(node); }

/// `index` in a tensor whose leading axes broadcast.
std::vector<Dim> broadcast_index(std::vector<Dim> index, const Shape& shape) {
  index.resize(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) index[axis] = 0;
  }
  return index;
}

/// Into how many runs each of the `groups` parts of the last axis falls.
int64_t runs_in_group(const Compute& left, int64_t groups) {
  const Dim run = longest_run(left).value();
  if (run == left.shape.back()) return 1;
  const int64_t length = left.shape.back().value() / groups;
  return length / std::gcd(length, run.value());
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
  const Compute left = left_operand(node);
  const int64_t runs = op.prologue ? 1 : runs_in_group(left, 1);
  Form form{.batches = product(batch_shape),
            .rows = product(row_shape),
            .columns = op.columns,
            .taps = runs,
            .depth = floor_div(op.format ? left.shape.back() : packed.end()[-2], runs),
            .panel = op.format ? op.format->panel : panel_of(node),
            .matrices = op.paired ? 2 : 1};
  std::vector<Dim> index = unflatten_index(Dim::index(Form::batch, form.batches), batch_shape);
  form.weights_start = op.choice.empty() ? Expr(flatten_index(broadcast_index(index, packed), packed))
                                         : at_index(op.choice, index) * Expr(product(std::span(packed).subspan(1)));
  for (const Dim& part : unflatten_index(Dim::index(Form::row, form.rows), row_shape)) index.push_back(part);
  std::vector<Dim> source = broadcast_index(index, left.shape);
  source.back() = Dim::index(Form::tap, runs) * floor_div(left.shape.back(), runs);
  form.run = at_index(left.element, source);
  index.emplace_back(0);
  place_result(form, index, shape, op.epilogue);
  return form;
}

/// Without padding or gaps, the taps along the last axis lie one after the other in memory.
bool has_adjacent_taps(const PackedConv& op, const Compute& left) {
  const int64_t last = std::ssize(left.shape) - 1;
  return op.dilations.back() == 1 && op.pads_before.back() == 0 && op.pads_after.back() == 0 &&
         has_stride(left.element, last - 1, left.shape.back());
}

Form conv_form(const Node& node, const PackedConv& op) {
  const Shape& shape = node.result().shape();
  const Compute left = left_operand(node);
  const Shape& packed = node.operand(1).shape();
  const Dim& groups = packed[0];
  const auto row_shape = std::span(shape).first(shape.size() - 1);
  const int64_t runs = runs_in_group(left, groups.value());
  Ints taps = op.kernel;
  if (groups == 1 && runs == 1 && conv_weights(node).is_plain() && has_adjacent_taps(op, left)) taps.back() = 1;
  taps.push_back(runs);
  const Dim steps = format_of(node) ? floor_div(left.shape.back(), groups) * element_count(op.kernel) : packed[2];
  Form form{.batches = groups,
            .rows = product(row_shape),
            .columns = floor_div(op.channels, groups),
            .taps = element_count(taps),
            .depth = floor_div(steps, element_count(taps)),
            .panel = panel_of(node)};
  const Dim group = Dim::index(Form::batch, groups);
  form.weights_start = flatten_index(broadcast_index({group}, packed), packed);
  std::vector<Dim> index = unflatten_index(Dim::index(Form::row, form.rows), row_shape);
  const std::vector<Dim> tap = unflatten_index(Dim::index(Form::tap, form.taps), to_shape(taps));
  std::vector<Dim> source{index[0]};
  Expr exists = Expr::constant(ElementType::boolean, 1);
  for (size_t k = 0; k < op.kernel.size(); ++k) {
    source.push_back(index[1 + k] * op.strides[k] + tap[k] * op.dilations[k] - op.pads_before[k]);
    if (op.pads_before[k] != 0 || op.pads_after[k] != 0) exists = exists && in_bounds(source.back(), left.shape[1 + k]);
  }
  source.push_back((group * runs + tap.back()) * floor_div(left.shape.back(), groups * runs));
  form.run = select(exists, at_index(left.element, source), Expr::constant(left.element.type(), 0));
  form.adjacent_batches = groups != 1 && has_stride(form.run, Form::batch, form.depth * in_word(node));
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
