#include "passes/raise/gelu.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "compiler/ir/build.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"

// GELU is `x/2 + x*t/2`, where t is the erf or tanh of a polynomial in x. Expanding both polynomials finds it in any
// grouping.

namespace onnxc::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

/// No spelling nests sums and products deeper between the result and t, or between t and x.
constexpr int deepest = 6;

/// Coefficients, by the powers of x and of t.
using Polynomial = std::map<std::pair<int, int>, double>;

bool is_arithmetic(Value value) {
  return is_map(value, ScalarOp::add) || is_map(value, ScalarOp::mul) ||
         ((is_map(value, ScalarOp::div) || is_map(value, ScalarOp::pow)) && uniform_number(value.operand(1)));
}

Polynomial multiply(const Polynomial& a, const Polynomial& b) {
  Polynomial result;
  for (const auto& [left, p] : a) {
    for (const auto& [right, q] : b) result[{left.first + right.first, left.second + right.second}] += p * q;
  }
  return result;
}

std::optional<Polynomial> expand(Value value, Value x, Value t, int depth = deepest) {
  if (value == x) return Polynomial{{{1, 0}, 1}};
  if (value == t) return Polynomial{{{0, 1}, 1}};
  if (const std::optional<double> number = uniform_number(value)) return Polynomial{{{0, 0}, *number}};
  if (depth == 0 || !is_arithmetic(value)) return std::nullopt;
  std::optional<Polynomial> left = expand(value.operand(0), x, t, depth - 1);
  const std::optional<Polynomial> right = left ? expand(value.operand(1), x, t, depth - 1) : std::nullopt;
  if (!right) return std::nullopt;
  if (is_map(value, ScalarOp::mul)) return multiply(*left, *right);
  if (is_map(value, ScalarOp::add)) {
    for (const auto& [powers, coefficient] : *right) (*left)[powers] += coefficient;
    return left;
  }
  const double number = uniform_number(value.operand(1)).value();
  if (is_map(value, ScalarOp::div)) return multiply(*left, {{{0, 0}, 1 / number}});
  if (number != 2 && number != 3) return std::nullopt;
  return number == 2 ? multiply(*left, *left) : multiply(*left, multiply(*left, *left));
}

/// Models give the constants to five or six digits, or as closely as their type can.
bool is_near(const std::optional<Polynomial>& found, const Polynomial& wanted, ElementType type) {
  const double tolerance = bit_width(type) >= 32 ? 2e-5 : type == ElementType::f16 ? 1e-3 : 8e-3;
  return found && std::ranges::equal(*found, wanted, [&](const auto& a, const auto& b) {
           return a.first == b.first && std::abs(a.second / b.second - 1) <= tolerance;
         });
}

/// The first result of `match` that is not empty, on `value` and what it is computed from by arithmetic.
Value search(Value value, const ValueRule& match, int depth = deepest) {
  if (const Value found = match(value)) return found;
  if (depth == 0 || !is_arithmetic(value)) return {};
  const Value found = search(value.operand(0), match, depth - 1);
  return found ? found : search(value.operand(1), match, depth - 1);
}

Value gelu_through(Value value, Value t) {
  const bool exact = is_map(t, ScalarOp::erf);
  if (!exact && !is_map(t, ScalarOp::tanh)) return {};
  const double slope = std::sqrt(2 / std::numbers::pi);
  const Polynomial inner =
      exact ? Polynomial{{{1, 0}, 1 / std::numbers::sqrt2}} : Polynomial{{{1, 0}, slope}, {{3, 0}, 0.044715 * slope}};
  return search(t.operand(0), [&](Value x) {
    const std::optional<Polynomial> argument = x.type() == value.type() ? expand(t.operand(0), x, t) : std::nullopt;
    if (!argument || !is_near(expand(value, x, t), {{{1, 0}, 0.5}, {{1, 1}, 0.5}}, x.element())) return Value();
    if (!is_near(argument, inner, x.element())) {
      remark_missed({value, t}, "is not a GELU, because the constants before " + name_in_model(t) + " are others");
      return Value();
    }
    remark_applied({value, t}, "became one GELU");
    return map(exact ? ScalarOp::gelu : ScalarOp::gelu_tanh, {x});
  });
}

}  // namespace

bool raise_gelu(ir::Function& function) {
  return rewrite_values(function, [](Value value) {
    return is_float(value.element()) ? search(value, [&](Value t) { return gelu_through(value, t); }) : Value();
  });
}

}  // namespace onnxc::passes
