#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/indexing.h"
#include "compiler/frontend/ops/reduction.h"

namespace onnxc::frontend::ops {
namespace {

Value negative_log_likelihood(Op& op, Value log_probabilities) {
  require_rank_at_least(log_probabilities, 2);
  const Value x = widened(log_probabilities);
  const Value given =
      with_shape(op.input(1), joined({x.dim(0)}, axes_of(x.shape(), 2)), "there must be a target for each sample");
  require_integer(given, "the targets");
  const Value targets = cast(given, ElementType::i64);
  const auto* ignored = op.find<int64_t>("ignore_index");
  const Value counts = ignored ? unary(ScalarOp::bit_not, is_same(targets, int_scalar(op.function(), *ignored)))
                               : broadcast_to(bool_scalar(op.function(), true), targets.shape());
  const Value classes = select(counts, targets, 0);
  Value weights = cast(counts, x.element());
  if (const Value per_class = op.optional_input(2)) {
    weights = select(
        counts, gather(with_shape(widened(per_class), {x.dim(1)}, "there must be a weight for each class"), classes, 0),
        0);
  }
  Value loss = select(counts, -squeeze(gather_elements(x, unsqueeze(classes, 1), 1), 1) * weights, 0);
  const std::string_view reduction = op.choice("reduction", {"mean", "sum", "none"});
  const auto total = [](Value values) {
    return as_scalar(reduce(ReduceKind::sum, values, identity_permutation(values.rank())));
  };
  if (reduction != "none") loss = total(loss);
  if (reduction == "mean") loss = loss / total(weights);
  return cast(loss, op.input(0).element());
}

}  // namespace

void add_losses(Table& table) {
  table.add("NegativeLogLikelihoodLoss", since(12), [](Op& op) { return negative_log_likelihood(op, op.input(0)); });
  table.add("SoftmaxCrossEntropyLoss", since(12), [](Op& op) {
    const Value x = op.input(0);
    const Value log_probabilities = log_softmax(widened(x), normalized_axis(1, x.rank()));
    return Values{negative_log_likelihood(op, log_probabilities), cast(log_probabilities, x.element())};
  });
}

}  // namespace onnxc::frontend::ops
