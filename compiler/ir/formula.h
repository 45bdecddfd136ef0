#pragma once

#include "compiler/ir/function.h"

namespace onnxc::ir {

/// Collects the operands that formulas read, and makes a Compute node of them:
///
///     Formula formula(x.function(), {x.dim(1), x.dim(0)});
///     Value transposed = formula.finish(formula.read(x, {formula.index(1), formula.index(0)}));
///
/// Every read must be in range: guard it with select() or checked_index().
class Formula {
 public:
  /// `operands` are given the first places.
  Formula(Function& function, Shape shape, Values operands = {});

  /// The loop indices over the result.
  [[nodiscard]] const std::vector<Dim>& index() const { return index_; }
  [[nodiscard]] const Dim& index(int64_t axis) const { return index_.at(axis < 0 ? axis + std::ssize(index_) : axis); }
  [[nodiscard]] const Values& operands() const { return operands_; }

  Expr read(Value tensor, const std::vector<Dim>& index);
  /// For indices that depend on data.
  Expr read_at(Value tensor, const std::vector<Expr>& index);
  Expr read_flat(Value tensor, const Expr& position);
  /// Reads a tensor that broadcasts to the result, or to what `index` runs over, as in Map.
  Expr read_broadcast(Value tensor) { return read_broadcast(tensor, index_); }
  Expr read_broadcast(Value tensor, std::span<const Dim> index);
  /// A formula whose loads refer to `operands`, made to refer to those of this one.
  Expr adopt(const Expr& expr, const Values& operands);

  /// Operands that `element` does not read are dropped.
  Value finish(const Expr& element);

 private:
  Function* function_;
  Shape shape_;
  std::vector<Dim> index_;
  Values operands_;
};

/// Drops the operands after the fixed ones that none of the operation's formulas read.
void drop_unread_operands(Operation& operation, Values& operands);

}  // namespace onnxc::ir
