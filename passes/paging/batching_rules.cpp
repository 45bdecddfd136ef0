#include "passes/paging/batching_rules.h"

#include <algorithm>

#include "compiler/ir/build.h"

namespace onnxc::passes {
namespace {

using namespace ir;

template <class Item>
std::vector<Item> after(const std::type_identity_t<Item>& first, std::vector<Item> rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

Ints shifted(Ints axes) {
  for (int64_t& axis : axes) ++axis;
  return axes;
}

template <class Op, class... Ops>
concept OneOf = (std::same_as<Op, Ops> || ...);

class Rules {
 public:
  Rules(const Node& node, Values operands, const Dim& rows)
      : node_(node), operands_(std::move(operands)), rows_(rows), rank_(node.result().rank()) {}

  Value operator()(const auto& /*other*/) { return {}; }

  Value operator()(const Map& op) {
    for (size_t k = 0; k < operands_.size(); ++k) operands_[k] = is_shared(k) ? operands_[k] : aligned(k);
    return make(op);
  }

  Value operator()(const Reshape& op) { return make(Reshape{after(rows_, op.shape)}); }
  Value operator()(const Transpose& op) { return make(Transpose{after(0, shifted(op.order))}); }
  Value operator()(const Reduce& op) { return make(Reduce{op.kind, shifted(op.axes)}); }
  Value operator()(const Normalize& op) { return make(Normalize{op.first_axis + 1, op.epsilon, op.centered}); }
  Value operator()(const Slice& op) {
    return make(Slice{after(0, op.starts), after(1, op.steps), after(rows_, op.shape)});
  }
  Value operator()(const Pad& op) {
    return is_shared(1) ? make(Pad{after(0, op.before), after(0, op.after)}) : Value();
  }

  Value operator()(const Broadcast& op) {
    operands_[0] = aligned(0);
    return make(Broadcast{after(rows_, op.shape)});
  }

  Value operator()(const Concat& op) {
    for (size_t k = 0; k < operands_.size(); ++k) operands_[k] = in_each_row(k);
    return make(Concat{op.axis + 1});
  }

  Value operator()(const Gather& op) {
    if (is_shared(1)) return make(Gather{op.axis + 1});
    return is_shared(0) && op.axis == 0 ? make(op) : Value();
  }

  /// A matrix of weights stays one, so that all rows go through it at once.
  Value operator()(const MatMul& op) {
    if (!is_shared(1) || operands_[1].rank() > 2) operands_ = {aligned(0), aligned(1)};
    return make(op);
  }

  template <OneOf<Scan, TopK, ArgReduce, Softmax> Op>
  Value operator()(const Op& op) {
    Op moved = op;
    ++moved.axis;
    return make(moved);
  }

  template <OneOf<Sort, Narrow, SplitBytes> Op>
  Value operator()(const Op& op) {
    return make(op);
  }

  template <OneOf<Quantize, Dequantize, Center> Op>
  Value operator()(const Op& op) {
    operands_[0] = in_each_row(0);
    for (size_t k = 1; k < operands_.size(); ++k) operands_[k] = aligned(k);
    Op moved = op;
    if constexpr (!std::same_as<Op, Center>) moved.axis = std::min(op.axis + 1, rank_);
    return make(moved);
  }

 private:
  [[nodiscard]] bool is_shared(size_t k) const { return operands_[k].rank() == node_.operand(k).rank(); }
  Value make(Operation operation) { return operands_[0].function().make(std::move(operation), operands_); }

  /// With the rank of the new result. The first axis is that of the rows, or 1.
  [[nodiscard]] Value aligned(size_t k) const {
    Shape shape = operands_[k].shape();
    shape.insert(shape.begin() + (is_shared(k) ? 0 : 1), rank_ + 1 - operands_[k].rank(), 1);
    return reshape(operands_[k], shape);
  }

  [[nodiscard]] Value in_each_row(size_t k) const {
    return is_shared(k) ? broadcast_to(operands_[k], after(rows_, operands_[k].shape())) : operands_[k];
  }

  const Node& node_;
  Values operands_;
  Dim rows_;
  int64_t rank_;
};

}  // namespace

Value with_row_axis(const Node& node, Values operands, const Dim& rows) {
  return std::visit(Rules(node, std::move(operands), rows), node.operation());
}

}  // namespace onnxc::passes
