#include "backends/gpu/kernels/contraction_operands.h"

#include "backends/gpu/kernels/tile_copy.h"
#include "compiler/ir/packing.h"
#include "compiler/support/error.h"

namespace onnxc::backends::gpu {
namespace {

using ir::Expr;
using Form = kernel::ContractionForm;

ElementType multiplied_type_of(const ir::Node& node, const KernelOptions& options) {
  const ElementType left = node.operand(0).element();
  if (is_integer(left) || !options.tensor_cores) return is_integer(left) ? left : ElementType::f32;
  if (left != ElementType::f32) return left;
  const auto* matmul = node.as<ir::PackedMatMul>();
  if (matmul != nullptr && matmul->format) return options.precision_of(node);
  const bool may_round = matmul != nullptr ? matmul->round_left : node.as<ir::PackedConv>()->round_left;
  return may_round ? node.operand(1).element() : ElementType::f32;
}

}  // namespace

ContractionOperands::ContractionOperands(const ir::Node& node, const KernelOptions& options)
    : node_(&node), form_(kernel::contraction_form(node)), multiplied_type_(multiplied_type_of(node, options)) {
  const auto* matmul = node.as<ir::PackedMatMul>();
  if (matmul != nullptr) format_ = matmul->format;
  depth_ = form_.depth * (format_ ? 1 : ir::elements_in_word(node.operand(0).element()));
  ONNXC_ASSERT(format_ || form_.panel == 1);
  if (matmul == nullptr || !matmul->prologue) return;
  const auto row_shape = std::span(matmul->left_shape).first(matmul->left_shape.size() - 1);
  std::vector<Dim> index = unflatten_index(Dim::index(0, form_.rows), row_shape);
  index.push_back(Dim::index(1, depth_));
  prologue_ = {{form_.rows, depth_}, at_index(matmul->left, index)};
}

ElementType ContractionOperands::sum_type() const { return ir::sum_type(node_->operand(0).element()); }

void ContractionOperands::read_prologue_from(int64_t operand) {
  ir::Compute& matrix = prologue_.value();
  matrix.element = Expr::load(operand, matrix.element.type(), flatten_index(indices_over(matrix.shape), matrix.shape));
}

void ContractionOperands::bound(ThreadBlock& block) {
  for (Expr* formula : {&form_.weights_start, &form_.epilogue, prologue_ ? &prologue_->element : &form_.run})
    *formula = block.bounded(*formula);
  block.index_bound().cover(form_.result_start);
}

Expr ContractionOperands::at_place(const Place& place,
                                   const std::function<Expr(const Dim&, const Dim&)>& element) const {
  const Dim in_tap = ceil_div(depth_, place.lanes);
  Dim tap;
  Dim piece = place.step * place.together + place.within;
  if (form_.taps > 1 && mod(in_tap, place.together) == 0) {
    const Dim steps = floor_div(in_tap, place.together);
    tap = floor_div(place.step, steps);
    piece = mod(place.step, steps) * place.together + place.within;
  } else if (form_.taps > 1) {
    tap = floor_div(piece, in_tap);
    piece = mod(piece, in_tap);
  }
  const Expr value = element(tap, piece * place.lanes + place.lane);
  if (mod(depth_, place.lanes) == 0) return value;
  return select(lies_below(piece, place.lanes, place.lane, depth_), value, Expr::constant(value.type(), 0));
}

Expr ContractionOperands::left(const Dim& row, const Place& place) const {
  return at_place(place, [&](const Dim& tap, const Dim& k) {
    if (prologue_) return at_index(prologue_->element, std::vector{row, k});
    const Expr run = at_index(form_.run, std::vector<Dim>{Dim::index(Form::batch, form_.batches), row, 0, tap});
    return transform(run, [&](const Expr& part) -> std::optional<Expr> {
      if (part.kind() != Expr::Kind::load) return std::nullopt;
      return Expr::load(part.operand(), part.type(), part.argument(0) + k);
    });
  });
}

Expr ContractionOperands::right(int64_t matrix, const Dim& column, const Place& place) const {
  const auto read = [&](const Expr& position) {
    return Expr::load(1 + matrix, node_->operand(1).element(), form_.weights_start + position);
  };
  const Dim first = column * form_.taps * depth_;
  if (!format_ && mod(depth_, place.lanes) == 0)
    return read(first + (place.step * place.together + place.within) * place.lanes + place.lane);
  return at_place(place, [&](const Dim& tap, const Dim& k) {
    return format_ ? ir::block_element(*format_, depth_, read, k, column) : read(first + tap * depth_ + k);
  });
}

// To the emitter, a sum must look like something that differs from row to row and from column to column.
Expr ContractionOperands::sum(int64_t matrix) const {
  const Dim position = Dim::index(Form::row, largest_dimension) + Dim::index(Form::column, largest_dimension);
  return Expr::load(std::ssize(node_->operands()) + 1 + matrix, sum_type(), position);
}

Expr ContractionOperands::epilogue() const {
  return transform(form_.epilogue, [&](const Expr& part) {
    return part.kind() == Expr::Kind::accumulator ? std::optional(sum(part.operand())) : std::nullopt;
  });
}

}  // namespace onnxc::backends::gpu
