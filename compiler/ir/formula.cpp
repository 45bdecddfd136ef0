#include "compiler/ir/formula.h"

#include <algorithm>

#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/operands.h"
#include "compiler/support/error.h"

namespace onnxc::ir {

Formula::Formula(Function& function, Shape shape, Values operands)
    : function_(&function), shape_(std::move(shape)), operands_(std::move(operands)) {
  if (std::ssize(shape_) > largest_rank) fail("the rank {} is over the limit of {}", shape_.size(), largest_rank);
  index_ = indices_over(shape_);
}

Expr Formula::read(Value tensor, const std::vector<Dim>& index) {
  return read_flat(tensor, flatten_index(index, tensor.shape()));
}

Expr Formula::read_at(Value tensor, const std::vector<Expr>& index) {
  ONNXC_ASSERT(std::ssize(index) == tensor.rank());
  std::vector<Dim> symbolic(index.size());
  Expr from_data = Dim(0);
  for (size_t axis = 0; axis < index.size(); ++axis) {
    if (index[axis].kind() == Expr::Kind::dim) {
      symbolic[axis] = index[axis].dim();
    } else {
      from_data =
          from_data + cast(index[axis], ElementType::i64) * Expr(product(std::span(tensor.shape()).subspan(axis + 1)));
    }
  }
  return read_flat(tensor, from_data + Expr(flatten_index(symbolic, tensor.shape())));
}

Expr Formula::read_flat(Value tensor, const Expr& position) {
  tensor = without_reshapes(tensor);
  if (position.kind() == Expr::Kind::dim) {
    if (const std::optional<Scalar> value = uniform_value(tensor)) return Expr::constant(*value);
  }
  const auto found = std::ranges::find(operands_, tensor);
  const int64_t operand = found - operands_.begin();
  if (found == operands_.end()) operands_.push_back(tensor);
  return Expr::load(operand, tensor.element(), position);
}

Expr Formula::read_broadcast(Value tensor, std::span<const Dim> index) {
  ONNXC_ASSERT(tensor.rank() <= std::ssize(index));
  std::vector<Dim> own(index.end() - tensor.rank(), index.end());
  for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.dim(axis) == 1) own[axis] = 0;
  }
  return read(tensor, own);
}

Expr Formula::adopt(const Expr& expr, const Values& operands) {
  return transform(expr, [&](const Expr& part) -> std::optional<Expr> {
    if (part.kind() != Expr::Kind::load) return std::nullopt;
    return read_flat(operands[part.operand()], part.argument(0));
  });
}

Value Formula::finish(const Expr& element) {
  Operation operation = Compute{shape_, element};
  Values operands = operands_;
  drop_unread_operands(operation, operands);
  return function_->make(std::move(operation), std::move(operands));
}

void drop_unread_operands(Operation& operation, Values& operands) {
  // Numbering in the order of first use makes equal computations equal nodes, which then share a kernel.
  std::vector<int64_t> kept = identity_permutation(static_cast<int64_t>(fixed_operands(operation)));
  const std::vector<Expr*> formulas = formulas_of(operation);
  for (const Expr* formula : formulas) {
    for_each_part(*formula, [&](const Expr& part) {
      if (part.kind() == Expr::Kind::load && std::ranges::count(kept, part.operand()) == 0)
        kept.push_back(part.operand());
    });
  }
  operands = permuted(operands, kept);
  if (kept == identity_permutation(std::ssize(kept))) return;
  for (Expr* formula : formulas) {
    *formula = transform(*formula, [&](const Expr& part) -> std::optional<Expr> {
      if (part.kind() != Expr::Kind::load) return std::nullopt;
      return Expr::load(std::ranges::find(kept, part.operand()) - kept.begin(), part.type(), part.argument(0));
    });
  }
}

}  // namespace onnxc::ir
