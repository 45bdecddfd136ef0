#include "backends/cpu/passes/band_pieces.h"

#include <algorithm>

#include "compiler/ir/classify.h"
#include "compiler/ir/conv_weights.h"
#include "compiler/ir/left_operand.h"
#include "compiler/ir/operands.h"
#include "passes/analysis/load_indices.h"

namespace onnxc::passes {
namespace {

using namespace ir;

constexpr uint64_t band_bits = index_bit(first_reduction_index) - index_bit(first_band_index);
/// A longer stretch comes from the range of a symbol, and says nothing.
constexpr int64_t longest_stretch = 1 << 20;

std::vector<Dim> indices_in(const Box& box) {
  std::vector<Dim> index = indices_over(box.shape);
  for (size_t axis = 0; axis < index.size(); ++axis) index[axis] = index[axis] + box.starts[axis];
  return index;
}

Box whole_box(const Shape& shape) { return {std::vector<Dim>(shape.size()), shape}; }
bool is_whole(const Box& box, const Shape& shape, size_t axis) {
  return box.starts[axis] == 0 && box.shape[axis] == shape[axis];
}

Compute rows_for(const Compute& left, const Box& box, const Shape& result) {
  Box rows = whole_box(left.shape);
  for (size_t axis = 0; axis + 1 < result.size(); ++axis) {
    if (left.shape[axis] != result[axis]) continue;
    rows.starts[axis] = box.starts[axis];
    rows.shape[axis] = box.shape[axis];
  }
  return {rows.shape, at_index(left.element, indices_in(rows))};
}

/// The padding of the axes that are cut differs from band to band, so it moves from `op` into the view.
Compute windows_for(PackedConv& op, const Compute& left, const Box& box, const Shape& result) {
  Box windows = whole_box(left.shape);
  windows.starts[0] = box.starts[0];
  windows.shape[0] = box.shape[0];
  Expr exists = Expr::constant(ElementType::boolean, 1);
  for (size_t k = 0; k < op.kernel.size(); ++k) {
    if (is_whole(box, result, 1 + k)) continue;
    windows.starts[1 + k] = box.starts[1 + k] * op.strides[k] - op.pads_before[k];
    windows.shape[1 + k] = (box.shape[1 + k] - 1) * op.strides[k] + (op.kernel[k] - 1) * op.dilations[k] + 1;
    if (op.pads_before[k] != 0 || op.pads_after[k] != 0)
      exists = exists && in_bounds(indices_in(windows)[1 + k], left.shape[1 + k]);
    op.pads_before[k] = op.pads_after[k] = 0;
  }
  return {windows.shape,
          select(exists, at_index(left.element, indices_in(windows)), Expr::constant(left.element.type(), 0))};
}

/// The values of an index within one band: `start`, which is the same throughout the band, plus one of `offsets`.
struct Stretch {
  Dim start;
  Range offsets;
};

std::optional<Stretch> stretch_of(const Dim& index) {
  Dim start;
  for (const Term& term : index.terms()) {
    Dim product = term.coefficient;
    for (const auto& atom : term.factors) product = product * Dim::of(atom);
    if ((product.index_mask() & ~band_bits) == 0) start = start + product;
  }
  const Dim offset = index - start;
  const Range offsets = offset.range();
  if ((start.index_mask() & band_bits) == 0 || (offset.index_mask() & band_bits) != 0 ||
      offsets.min < -longest_stretch || offsets.max > longest_stretch) {
    return std::nullopt;
  }
  return Stretch{start, offsets};
}

/// Nothing stands for the whole axis.
std::optional<Stretch> hull_of(const std::vector<std::optional<Stretch>>& stretches) {
  std::optional<Stretch> hull = stretches.empty() ? std::nullopt : stretches.front();
  for (const std::optional<Stretch>& other : stretches) {
    if (!hull || !other || other->start != hull->start) return std::nullopt;
    hull->offsets = {std::min(hull->offsets.min, other->offsets.min), std::max(hull->offsets.max, other->offsets.max)};
  }
  return hull;
}

}  // namespace

bool can_be_cut(const Node& node) {
  if (const auto* matmul = node.as<PackedMatMul>(); matmul != nullptr && !matmul->choice.empty()) return false;
  // A band of a few rows would not fill Winograd's tiles, or its blocks of them.
  if (conv_weights(node).tile != 0) return false;
  return (node.as<Compute>() != nullptr || is_contraction(node.operation())) &&
         bit_width(node.result().element()) >= 8 && node.result().rank() >= 2 &&
         node.result().rank() <= first_reduction_index - first_band_index && node.result().type().element_count() != 0;
}

Piece cut(const Node& node, Box box) {
  const Shape& shape = node.result().shape();
  const auto* matmul = node.as<PackedMatMul>();
  const size_t batch_axes = matmul == nullptr ? 0 : node.operand(1).rank() - 3;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis + 1 < shape.size() && (axis >= batch_axes || node.operand(1).shape()[axis] == 1)) continue;
    box.starts[axis] = 0;
    box.shape[axis] = shape[axis];
  }
  Operation operation = node.operation();
  Expr& element = *formulas_of(operation).front();
  element = at_index(element, indices_in(box));
  if (auto* compute = std::get_if<Compute>(&operation)) {
    compute->shape = box.shape;
  } else if (auto* conv = std::get_if<PackedConv>(&operation)) {
    set_left_operand(operation, windows_for(*conv, left_operand(node), box, shape));
  } else {
    set_left_operand(operation, rows_for(left_operand(node), box, shape));
  }
  return {&node, std::move(box), std::move(operation)};
}

Box needed_box(Value source, std::span<const Piece> readers) {
  const Shape& shape = source.shape();
  std::vector<std::vector<std::optional<Stretch>>> stretches(shape.size());
  for (const Piece& reader : readers) {
    const auto is_source = [&](Value operand) { return without_reshapes(operand) == source; };
    if (std::ranges::none_of(reader.node->operands(), is_source)) continue;
    for (const Expr& formula : formulas_of(reader.operation)) {
      rewrite_loads(formula, [&](const Expr& load, const IndicesIn& indices) {
        if (!is_source(reader.node->operand(load.operand()))) return load;
        const auto index = load.argument(0).kind() == Expr::Kind::dim ? indices(shape) : std::vector<Dim>(shape.size());
        for (size_t axis = 0; axis < shape.size(); ++axis) stretches[axis].push_back(stretch_of(index[axis]));
        return load;
      });
    }
  }
  Box box = whole_box(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const std::optional<Stretch> hull = hull_of(stretches[axis]);
    const int64_t length = hull ? hull->offsets.max - hull->offsets.min + 1 : 0;
    if (!hull || length >= shape[axis].range().max) continue;
    const Dim start = hull->start + hull->offsets.min;
    // All bands have one shape, so a box that would cross an edge moves inwards.
    const bool inside = provably_at_most(0, start) && provably_at_most(start + length, shape[axis]);
    box.shape[axis] = inside ? length : min(length, shape[axis]);
    box.starts[axis] = inside ? start : max(min(start, shape[axis] - box.shape[axis]), 0);
  }
  return box;
}

std::optional<Operation> reading_boxes(const Piece& reader, std::span<const Piece> pieces) {
  const LoadRule rule = [&](const Expr& load, const IndicesIn& indices) {
    const Node& source = without_reshapes(reader.node->operand(load.operand())).node();
    const auto piece = std::ranges::find(pieces, &source, &Piece::node);
    // A position that depends on data has kept its box whole.
    if (piece == pieces.end() || load.argument(0).kind() != Expr::Kind::dim) return load;
    std::vector<Dim> index = indices(source.result().shape());
    for (size_t axis = 0; axis < index.size(); ++axis) index[axis] = index[axis] - piece->box.starts[axis];
    return Expr::load(load.operand(), load.type(), recombine_digits(flatten_index(index, piece->box.shape)));
  };
  Operation operation = reader.operation;
  for (Expr* formula : formulas_of(operation)) *formula = rewrite_loads(*formula, rule);
  if (!is_contraction(operation)) return operation;
  const std::optional<Dim> run = longest_run(left_operand(operation, reader.node->operand(0).type()));
  return run && run == longest_run(left_operand(*reader.node)) ? std::optional(operation) : std::nullopt;
}

}  // namespace onnxc::passes
