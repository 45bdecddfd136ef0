#include "compiler/ir/left_operand.h"

#include <algorithm>

#include "compiler/ir/positions.h"

namespace onnxc::ir {
namespace {

/// Each run takes a pointer for each row.
constexpr int64_t most_runs = 64;

bool is_view(const Expr& part) {
  if (part.is(ScalarOp::select)) return is_view(part.argument(1)) && is_view(part.argument(2));
  return part.kind() == Expr::Kind::load || (part.kind() == Expr::Kind::constant && part.value().bits() == 0);
}

/// Spells comparisons of indices in whole runs. The place within a run then drops out of those that do not need it.
Expr compared_in_runs(const Expr& view, int64_t length) {
  const auto is_index = [](const Expr& side) {
    return side.kind() == Expr::Kind::dim && side.dim().offset() >= -largest_dimension &&
           side.dim().offset() <= largest_dimension;
  };
  return transform(view, [&](const Expr& part) -> std::optional<Expr> {
    const bool strict = part.is(ScalarOp::less);
    if (!(strict || part.is(ScalarOp::less_equal)) || !std::ranges::all_of(part.arguments(), is_index)) {
      return std::nullopt;
    }
    return less(floor_div(part.argument(0).dim() - part.argument(1).dim() - (strict ? 0 : 1), length), Dim(0));
  });
}

}  // namespace

bool has_stride(const Expr& view, int64_t index, const Dim& stride) {
  if (view.is(ScalarOp::select)) {
    return !view.argument(0).depends_on(index) && has_stride(view.argument(1), index, stride) &&
           has_stride(view.argument(2), index, stride);
  }
  if (view.kind() != Expr::Kind::load) return true;
  const std::optional<LinearPosition> position = as_linear(view.argument(0), index);
  return position && position->stride == stride;
}

std::optional<Dim> longest_run(const Compute& view, int64_t least) {
  if (view.shape.empty() || view.element.reduction_depth() > 0 || !is_view(view.element)) return std::nullopt;
  const int64_t last = std::ssize(view.shape) - 1;
  const Dim& extent = view.shape.back();
  if (extent == 1 || has_stride(view.element, last, 1)) return extent;
  std::vector<Dim> index = indices_over(view.shape);
  for (int64_t runs = 2; extent.is_constant() && runs <= most_runs && runs * least <= extent.value(); ++runs) {
    if (extent.value() % runs != 0) continue;
    const int64_t length = extent.value() / runs;
    index[last] = Dim::index(last, runs) * length + Dim::index(last + 1, length);
    if (has_stride(compared_in_runs(at_index(view.element, index), length), last + 1, 1)) return length;
  }
  return std::nullopt;
}

Compute left_operand(const Operation& contraction, const Type& first) {
  const auto view_of = [](const auto& op) { return Compute{op.left_shape, op.left}; };
  const auto* product = std::get_if<PackedMatMul>(&contraction);
  Compute view = product != nullptr ? view_of(*product) : view_of(std::get<PackedConv>(contraction));
  if (!view.element.empty()) return view;
  return {first.shape, Expr::load(0, first.element, flatten_index(indices_over(first.shape), first.shape))};
}

void set_left_operand(Operation& contraction, const Compute& view) {
  const auto set = [&](auto& op) { std::tie(op.left_shape, op.left) = view.fields(); };
  auto* product = std::get_if<PackedMatMul>(&contraction);
  product != nullptr ? set(*product) : set(std::get<PackedConv>(contraction));
}

}  // namespace onnxc::ir
