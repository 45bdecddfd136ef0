#include "passes/raise/normalize.h"

#include <cmath>

#include "compiler/ir/build.h"
#include "passes/pipeline/matcher.h"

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

std::optional<Mean> match_mean(Value value) {
  const auto [base, factor] = strip_scale(value);
  const Value sum = is_map(base, ScalarOp::div) ? base.operand(0) : base;
  const auto* reduce = sum.as<ir::Reduce>();
  if (reduce == nullptr || reduce->kind != ir::ReduceKind::sum || reduce->axes.empty()) return std::nullopt;
  const Mean mean{sum.operand(0), reduce->axes.front()};
  if (sum.type() != value.type() || product(std::span(sum.shape()).subspan(mean.first_axis)) != 1) return std::nullopt;
  const Dim count = product(std::span(mean.of.shape()).subspan(mean.first_axis));
  if (sum != base) return factor == 1 && is_count(base.operand(1), count) ? std::optional(mean) : std::nullopt;
  // The reciprocal of the count may have been rounded to f32.
  constexpr double tolerance = 1e-7;
  const bool divides = count.is_constant() && std::abs(factor * static_cast<double>(count.value()) - 1) < tolerance;
  return divides ? std::optional(mean) : std::nullopt;
}

/// The x in `pow(x, exponent)`.
Value base_of_power(Value value, double exponent) {
  return is_map(value, ScalarOp::pow) && uniform_number(value.operand(1)) == exponent ? value.operand(0) : Value();
}

Value under_root(Value value) { return is_map(value, ScalarOp::sqrt) ? value.operand(0) : base_of_power(value, 0.5); }

Value under_reciprocal_root(Value value) {
  const bool inverts = is_map(value, ScalarOp::div) && uniform_number(value.operand(0)) == 1;
  return inverts ? under_root(value.operand(1)) : base_of_power(value, -0.5);
}

bool is_square_of(Value square, Value y) {
  return is_map(square, ScalarOp::mul) ? square.operand(0) == y && square.operand(1) == y
                                       : base_of_power(square, 2) == y;
}

/// `y / sqrt(radicand)` as a norm.
Value normalized(Value y, Value radicand) {
  if (!radicand) return {};
  double epsilon = 0;
  const Value variance = either_order(radicand, ScalarOp::add, [&](Value term, Value constant) {
    epsilon = uniform_number(constant).value_or(0);
    return uniform_number(constant) ? term : Value();
  });
  const std::optional<Mean> mean_square = match_mean(variance ? variance : radicand);
  if (!mean_square || mean_square->of.type() != y.type() || !is_square_of(mean_square->of, y)) return {};
  const std::optional<Mean> center = is_map(y, ScalarOp::sub) ? match_mean(y.operand(1)) : std::nullopt;
  const bool centered = center && center->of == y.operand(0) && center->first_axis == mean_square->first_axis;
  return y.function().make(ir::Normalize{mean_square->first_axis, epsilon, centered}, {centered ? center->of : y});
}

Value raised(Value value) {
  if (!is_float(value.element())) return {};
  const auto times_reciprocal = [](Value y, Value factor) { return normalized(y, under_reciprocal_root(factor)); };
  const Value norm = is_map(value, ScalarOp::div) ? normalized(value.operand(0), under_root(value.operand(1)))
                                                  : either_order(value, ScalarOp::mul, times_reciprocal);
  return norm && norm.type() == value.type() ? norm : Value();
}

}  // namespace

bool raise_normalize(ir::Function& function) { return rewrite_values(function, raised); }

}  // namespace onnxc::passes
