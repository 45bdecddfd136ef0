#include "passes/raise/normalize.h"

#include <cmath>

#include "compiler/ir/build.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/pattern.h"
#include "passes/pipeline/remarks.h"

namespace onnxc::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

/// The mean of `of` over the axes from `first_axis` on.
struct Mean {
  Value of;
  int64_t first_axis = 0;
};

bool is_count(Value divisor, const Dim& count) {
  return is_map(divisor, ScalarOp::cast) && known_elements(divisor.operand(0)) == std::vector{count};
}

/// What `value` scales or divides, as a mean does a sum.
Value sum_in(Value value) {
  const Value base = strip_scale(value).base;
  return is_map(base, ScalarOp::div) ? base.operand(0) : base;
}

/// Whether a Reduce leaves nothing after its first axis.
bool is_over_last_axes(Value sum) {
  const ir::Ints& axes = sum.as<ir::Reduce>()->axes;
  return !axes.empty() && product(std::span(sum.shape()).subspan(axes.front())) == 1;
}

std::optional<Mean> match_mean(Value value) {
  const auto [base, factor] = strip_scale(value);
  const Value sum = sum_in(value);
  const auto* reduce = sum.as<ir::Reduce>();
  if (reduce == nullptr || reduce->kind != ir::ReduceKind::sum || !is_over_last_axes(sum)) return std::nullopt;
  const Mean mean{sum.operand(0), reduce->axes.front()};
  if (sum.type() != value.type()) return std::nullopt;
  const Dim count = product(std::span(mean.of.shape()).subspan(mean.first_axis));
  if (sum != base) return factor == 1 && is_count(base.operand(1), count) ? std::optional(mean) : std::nullopt;
  // The reciprocal of the count may have been rounded to f32.
  constexpr double tolerance = 1e-7;
  const bool divides = count.is_constant() && std::abs(factor * static_cast<double>(count.value()) - 1) < tolerance;
  return divides ? std::optional(mean) : std::nullopt;
}

/// `y / sqrt(variance + epsilon)` as a norm, where `variance` is made of a sum of the squares of y.
Value normalized(Value value, Value y, Value variance, double epsilon) {
  const std::optional<Mean> mean_square = match_mean(variance);
  if (!mean_square && !is_over_last_axes(sum_in(variance))) {
    remark_missed({value, sum_in(variance)}, "is not one norm, because it does not run over the last axes");
  }
  if (!mean_square || mean_square->of.type() != y.type() || y.type() != value.type()) return {};
  const std::optional<Mean> center = is_map(y, ScalarOp::sub) ? match_mean(y.operand(1)) : std::nullopt;
  const bool centered = center && center->of == y.operand(0) && center->first_axis == mean_square->first_axis;
  remark_applied({value, variance}, centered ? "became one layer norm" : "became one RMS norm");
  return y.function().make(ir::Normalize{mean_square->first_axis, epsilon, centered}, {centered ? center->of : y});
}

}  // namespace

bool raise_normalize(ir::Function& function) {
  using namespace pattern;
  const Pattern y = any();
  const Pattern variance = through(sum_in, reduce_sum(one_of(mul(y, y), pow(y, 2))));
  const Pattern epsilon = number();
  const Pattern radicand = one_of(add(variance, epsilon), variance);
  const Pattern root = one_of(sqrt(radicand), pow(radicand, 0.5));
  const Pattern norm = one_of(div(y, root), mul(y, one_of(div(number(1), root), pow(radicand, -0.5))));

  return rewrite_values(function, [&](Value value) {
    const std::optional<Match> found = is_float(value.element()) ? match(value, norm) : std::nullopt;
    if (!found) return Value();
    const Match& parts = *found;
    return normalized(value, parts[y], parts[variance],
                      parts[epsilon] ? uniform_number(parts[epsilon]).value_or(0) : 0);
  });
}

}  // namespace onnxc::passes
