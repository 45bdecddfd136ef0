#include "compiler/ir/ragged_attention.h"

#include <limits>

namespace onnxc::ir {
namespace {

constexpr double hidden = -std::numeric_limits<double>::infinity();

Expr guarded(const Expr& element, const Dim& index, const Expr& length, double fill) {
  return select(less(index, length), element, Expr::constant(ElementType::f32, fill));
}

/// The length, if `element` is guarded along `index` by one that only the batch indices decide.
Expr length_in(const Expr& element, const Dim& index, double fill, int64_t row_axis) {
  if (element.empty() || !element.is(ScalarOp::select) || !element.argument(0).is(ScalarOp::less)) return {};
  const Expr& length = element.argument(0).argument(1);
  const bool fits = element.argument(0).argument(0) == Expr(index) && length.index_mask() >> row_axis == 0 &&
                    length.kind() != Expr::Kind::dim && element.argument(2) == Expr::constant(ElementType::f32, fill);
  return fits ? length : Expr();
}

}  // namespace

FusedAttention with_lengths(FusedAttention attention, const SequenceLengths& lengths) {
  const int64_t row_axis = std::ssize(attention.shape) - 2;
  if (attention.bias.empty()) attention.bias = Expr::constant(ElementType::f32, 0);
  if (!lengths.keys.empty()) {
    for (Expr* element : {&attention.key, &attention.value})
      *element = guarded(*element, Dim::index(row_axis, attention.keys), lengths.keys, 0);
    attention.bias = guarded(attention.bias, Dim::index(row_axis + 1, attention.keys), lengths.keys, hidden);
  }
  if (!lengths.queries.empty())
    attention.bias = guarded(attention.bias, Dim::index(row_axis, attention.shape[row_axis]), lengths.queries, hidden);
  return attention;
}

RaggedAttention split_lengths(const FusedAttention& attention) {
  RaggedAttention ragged{attention, {}};
  FusedAttention& op = ragged.attention;
  const int64_t row_axis = std::ssize(op.shape) - 2;
  const auto unguard = [](Expr& element) { element = Expr(element.argument(1)); };
  ragged.lengths.queries = length_in(op.bias, Dim::index(row_axis, op.shape[row_axis]), hidden, row_axis);
  if (!ragged.lengths.queries.empty()) unguard(op.bias);
  const Expr keys = length_in(op.bias, Dim::index(row_axis + 1, op.keys), hidden, row_axis);
  const auto ends_too = [&](const Expr& element) {
    const Expr length = length_in(element, Dim::index(row_axis, op.keys), 0, row_axis);
    return !length.empty() && length == keys;
  };
  if (keys.empty() || !ends_too(op.key) || !ends_too(op.value)) return ragged;
  ragged.lengths.keys = keys;
  for (Expr* element : {&op.key, &op.value, &op.bias}) unguard(*element);
  return ragged;
}

}  // namespace onnxc::ir
