#include "passes/prune/row_wise.h"

#include <algorithm>

#include "compiler/ir/classify.h"

namespace onnxc::passes {
namespace {

using namespace ir;

template <class Move>
Rows moved(Rows rows, const Shape& shape, const Move& new_axis) {
  rows.shape = shape;
  for (RowIndex& index : rows.indices) index.axis = new_axis(index.axis);
  return rows;
}

Rows aligned_on_right(const Rows& rows, const Shape& shape) {
  return moved(rows, shape, [&](int64_t axis) { return axis + std::ssize(shape) - std::ssize(rows.shape); });
}

class RowFinder {
 public:
  using Found = std::optional<OperandRows>;

  RowFinder(const Node& node, const Rows& result) : node_(node), result_(result), rank_(std::ssize(result.shape)) {}

  Found operator()(const auto& /*other*/) const { return std::nullopt; }
  Found operator()(const Map& /*op*/) const { return element_wise(); }
  Found operator()(const Broadcast& /*op*/) const { return element_wise(); }
  Found operator()(const Narrow& /*op*/) const { return element_wise(); }
  Found operator()(const Center& /*op*/) const { return element_wise(); }
  Found operator()(const Quantize& op) const { return op.block > 1 ? along(op.axis) : element_wise(); }
  Found operator()(const Dequantize& op) const { return op.block > 1 ? along(op.axis) : element_wise(); }
  Found operator()(const Concat& op) const { return along(op.axis); }
  Found operator()(const Softmax& op) const { return along(op.axis); }
  Found operator()(const Scan& op) const { return along(op.axis); }
  Found operator()(const TopK& op) const { return along(op.axis); }
  Found operator()(const ArgReduce& op) const { return along(op.axis); }
  Found operator()(const Normalize& op) const { return all_before(op.first_axis) ? element_wise() : std::nullopt; }

  Found operator()(const Reduce& op) const {
    const auto is_used = [&](int64_t axis) { return result_.uses_axis(axis); };
    return std::ranges::any_of(op.axes, is_used) ? std::nullopt : element_wise();
  }

  Found operator()(const Reshape& /*op*/) const {
    const std::optional<Rows> rows = result_.reshaped_to(node_.operand(0).shape());
    return rows ? only_first(*rows) : std::nullopt;
  }

  Found operator()(const Transpose& op) const {
    return only_first(moved(result_, node_.operand(0).shape(), [&](int64_t axis) { return op.order[axis]; }));
  }

  Found operator()(const Slice& op) const {
    const auto is_whole = [&](const RowIndex& index) {
      const int64_t axis = index.axis;
      return op.starts[axis] == 0 && op.steps[axis] == 1 && op.shape[axis] == node_.operand(0).dim(axis);
    };
    return std::ranges::all_of(result_.indices, is_whole) ? element_wise() : std::nullopt;
  }

  Found operator()(const Pad& op) const {
    const auto is_whole = [&](const RowIndex& index) {
      return op.before[index.axis] == 0 && op.after[index.axis] == 0;
    };
    return std::ranges::all_of(result_.indices, is_whole) ? element_wise() : std::nullopt;
  }

  /// Not along the indices, since one that is out of range must fail the run whether its row is wanted or not.
  Found operator()(const Gather& op) const {
    return all_before(op.axis) ? only_first({node_.operand(0).shape(), result_.indices}) : std::nullopt;
  }

  Found operator()(const Conv& /*op*/) const {
    return all_before(1) ? only_first({node_.operand(0).shape(), result_.indices}) : std::nullopt;
  }

  Found operator()(const MatMul& /*op*/) const { return product_with({1}); }
  Found operator()(const Attention& /*op*/) const { return product_with({1, 2}); }

 private:
  [[nodiscard]] bool all_before(int64_t axis) const {
    return std::ranges::all_of(result_.indices, [&](const RowIndex& index) { return index.axis < axis; });
  }

  [[nodiscard]] Found along(int64_t axis) const { return result_.uses_axis(axis) ? std::nullopt : element_wise(); }

  [[nodiscard]] Found only_first(Rows rows) const {
    OperandRows all(node_.operands().size());
    all.front() = std::move(rows);
    return all;
  }

  /// Of an operand that broadcasts along the indices as in Map. Returns false if only the run can tell whether it does.
  bool find_broadcast(Value operand, int64_t below_axis, std::optional<Rows>& rows) const {
    Shape shape = operand.shape();
    shape.insert(shape.begin(), rank_ - operand.rank(), 1);
    size_t present = 0;
    for (const RowIndex& index : result_.indices) {
      if (index.axis >= below_axis || shape[index.axis] == 1) continue;
      if (shape[index.axis] != result_.shape[index.axis]) return false;
      ++present;
    }
    if (present == result_.indices.size()) {
      rows = aligned_on_right(result_, operand.shape());
    } else if (present > 0) {
      for (const RowIndex& index : result_.indices) shape[index.axis] = result_.shape[index.axis];
      rows = Rows{shape, result_.indices};
    }
    return true;
  }

  [[nodiscard]] Found element_wise() const {
    OperandRows all(node_.operands().size());
    for (size_t k = 0; k < all.size(); ++k) {
      if (!find_broadcast(node_.operand(k), rank_, all[k])) return std::nullopt;
    }
    return all;
  }

  /// Each row of a matrix on the left meets the whole of the `matrices` of its batch.
  [[nodiscard]] Found product_with(const std::vector<size_t>& matrices) const {
    if (!all_before(rank_ - 1)) return std::nullopt;
    OperandRows all(node_.operands().size());
    for (size_t k = 0; k < all.size(); ++k) {
      const bool is_matrix = std::ranges::count(matrices, k) > 0;
      if (!find_broadcast(node_.operand(k), is_matrix ? rank_ - 2 : rank_, all[k])) return std::nullopt;
      if (is_matrix && all[k] && !all_before(rank_ - 2)) return std::nullopt;
    }
    return all;
  }

  const Node& node_;
  const Rows& result_;
  int64_t rank_;
};

}  // namespace

std::optional<OperandRows> operand_rows(const Node& node, const Rows& result) {
  return std::visit(RowFinder(node, result), node.operation());
}

std::optional<Rows> result_rows(const Node& node, size_t k, const Rows& operand) {
  if (node.types().size() != 1) return std::nullopt;
  const Shape& shape = node.result().shape();
  if (node.as<Reshape>() != nullptr) return operand.reshaped_to(shape);
  if (const auto* transpose = node.as<Transpose>()) {
    const Ints places = inverse_permutation(transpose->order);
    return moved(operand, shape, [&](int64_t axis) { return places[axis]; });
  }
  const Rows rows = node.as<Gather>() != nullptr ? Rows{shape, operand.indices} : aligned_on_right(operand, shape);
  for (size_t n = 0; n < rows.indices.size(); ++n) {
    const int64_t axis = rows.indices[n].axis;
    if (axis < 0 || axis >= std::ssize(shape) || shape[axis] != node.operand(k).dim(operand.indices[n].axis))
      return std::nullopt;
  }
  return rows;
}

Value remake(Function& function, const Node& node, const Shape& shape, Values operands) {
  Operation operation = node.operation();
  if (auto* reshape = std::get_if<Reshape>(&operation)) reshape->shape = shape;
  if (auto* broadcast = std::get_if<Broadcast>(&operation)) broadcast->shape = shape;
  if (auto* slice = std::get_if<Slice>(&operation)) slice->shape = shape;
  Origins outer = function.set_origins(node.origins());
  const Value result = function.make(std::move(operation), std::move(operands));
  function.set_origins(std::move(outer));
  return result;
}

}  // namespace onnxc::passes
