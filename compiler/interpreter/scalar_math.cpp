#include "compiler/interpreter/scalar_math.h"

#include <array>
#include <cmath>
#include <numbers>

#include "compiler/support/error.h"

namespace onnxc::interpreter {
namespace {

using ir::ScalarOp;

double floored_remainder(double a, double b) {
  const double remainder = std::fmod(a, b);
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

double apply_to_reals(ScalarOp op, double a, double b) {
  // clang-format off
  switch (op) {
    case ScalarOp::neg: return -a;
    case ScalarOp::abs: return std::abs(a);
    case ScalarOp::sign: return a > 0 ? 1 : a < 0 ? -1 : a;
    case ScalarOp::floor: return std::floor(a);
    case ScalarOp::ceil: return std::ceil(a);
    case ScalarOp::round: return std::nearbyint(a);
    case ScalarOp::sqrt: return std::sqrt(a);
    case ScalarOp::exp: return std::exp(a);
    case ScalarOp::log: return std::log(a);
    case ScalarOp::erf: return std::erf(a);
    case ScalarOp::tanh: return std::tanh(a);
    case ScalarOp::sigmoid: return 1 / (1 + std::exp(-a));
    case ScalarOp::gelu: return a * std::erfc(-a / std::numbers::sqrt2) / 2;
    case ScalarOp::gelu_tanh:
      return a * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (a + 0.044715 * a * a * a))) / 2;
    case ScalarOp::softplus: return (a < 0 ? 0 : a) + std::log1p(std::exp(-std::abs(a)));
    case ScalarOp::expm1: return std::expm1(a);
    case ScalarOp::log1p: return std::log1p(a);
    case ScalarOp::sin: return std::sin(a);
    case ScalarOp::cos: return std::cos(a);
    case ScalarOp::tan: return std::tan(a);
    case ScalarOp::asin: return std::asin(a);
    case ScalarOp::acos: return std::acos(a);
    case ScalarOp::atan: return std::atan(a);
    case ScalarOp::sinh: return std::sinh(a);
    case ScalarOp::cosh: return std::cosh(a);
    case ScalarOp::asinh: return std::asinh(a);
    case ScalarOp::acosh: return std::acosh(a);
    case ScalarOp::atanh: return std::atanh(a);
    case ScalarOp::add: return a + b;
    case ScalarOp::sub: return a - b;
    case ScalarOp::mul: return a * b;
    case ScalarOp::div: return a / b;
    case ScalarOp::rem: return std::fmod(a, b);
    case ScalarOp::mod: return floored_remainder(a, b);
    case ScalarOp::pow: return std::pow(a, b);
    case ScalarOp::min: return std::isnan(a) || a < b ? a : b;
    case ScalarOp::max: return std::isnan(a) || a > b ? a : b;
    default: bug("{} does not take floats", name_of(op));
  }
  // clang-format on
}

bool is_below(Scalar a, Scalar b) {
  if (is_float(a.type())) return a.as_double() < b.as_double();
  return is_signed_integer(a.type()) ? a.as_int() < b.as_int() : a.bits() < b.bits();
}

bool are_equal(Scalar a, Scalar b) { return is_float(a.type()) ? a.as_double() == b.as_double() : a == b; }

bool is_negative(Scalar a) { return is_signed_integer(a.type()) && a.as_int() < 0; }

/// Sign-extended, so that unsigned arithmetic wraps as the type's does.
uint64_t extended(Scalar a) { return static_cast<uint64_t>(a.as_int()); }

uint64_t magnitude(Scalar a) { return is_negative(a) ? -extended(a) : extended(a); }

uint64_t divide(ScalarOp op, Scalar a, Scalar b) {
  if (b.bits() == 0) return 0;
  const bool signs_differ = is_negative(a) != is_negative(b);
  const uint64_t size = magnitude(a) / magnitude(b);
  const uint64_t quotient = signs_differ ? -size : size;
  if (op == ScalarOp::div) return quotient;
  const uint64_t remainder = extended(a) - quotient * extended(b);
  return op == ScalarOp::mod && remainder != 0 && signs_differ ? remainder + extended(b) : remainder;
}

uint64_t power(Scalar base, Scalar exponent) {
  if (is_negative(exponent) && magnitude(base) != 1) return 0;
  uint64_t result = 1;
  uint64_t factor = extended(base);
  for (uint64_t rest = magnitude(exponent); rest != 0; rest >>= 1) {
    if ((rest & 1) != 0) result *= factor;
    factor *= factor;
  }
  return result;
}

uint64_t apply_to_integers(ScalarOp op, Scalar a, Scalar b) {
  const uint64_t x = extended(a);
  const uint64_t y = extended(b);
  const bool shifts_out = y >= static_cast<uint64_t>(bit_width(a.type()));
  // clang-format off
  switch (op) {
    case ScalarOp::neg: return -x;
    case ScalarOp::abs: return magnitude(a);
    case ScalarOp::sign: return is_negative(a) ? ~uint64_t{0} : x == 0 ? 0 : 1;
    case ScalarOp::floor: case ScalarOp::ceil: case ScalarOp::round: return x;
    case ScalarOp::bit_not: return a.type() == ElementType::boolean ? x ^ 1 : ~x;
    case ScalarOp::add: return x + y;
    case ScalarOp::sub: return x - y;
    case ScalarOp::mul: return x * y;
    case ScalarOp::div: case ScalarOp::rem: case ScalarOp::mod: return divide(op, a, b);
    case ScalarOp::pow: return power(a, b);
    case ScalarOp::min: return is_below(a, b) ? x : y;
    case ScalarOp::max: return is_below(a, b) ? y : x;
    case ScalarOp::bit_and: return x & y;
    case ScalarOp::bit_or: return x | y;
    case ScalarOp::bit_xor: return x ^ y;
    case ScalarOp::shift_left: return shifts_out ? 0 : a.bits() << y;
    case ScalarOp::shift_right: return shifts_out ? 0 : a.bits() >> y;
    default: bug("{} does not take integers", name_of(op));
  }
  // clang-format on
}

Scalar truth(bool value) { return Scalar::from_bits(ElementType::boolean, value ? 1 : 0); }

}  // namespace

Scalar apply_op(ScalarOp op, std::span<const Scalar> operands, ElementType target) {
  const Scalar a = operands.front();
  const Scalar b = operands.back();
  // clang-format off
  switch (op) {
    case ScalarOp::select: return a.bits() != 0 ? operands[1] : b;
    case ScalarOp::cast: return a.cast(target);
    case ScalarOp::bitcast: return Scalar::from_bits(target, a.bits());
    case ScalarOp::is_nan: return truth(std::isnan(a.as_double()));
    case ScalarOp::equal: return truth(are_equal(a, b));
    case ScalarOp::less: return truth(is_below(a, b));
    case ScalarOp::less_equal: return truth(is_below(a, b) || are_equal(a, b));
    default: break;
  }
  // clang-format on
  if (!is_float(a.type())) return Scalar::from_int(a.type(), static_cast<int64_t>(apply_to_integers(op, a, b)));
  const double exact = apply_to_reals(op, a.as_double(), b.as_double());
  return Scalar::from_double(a.type(), a.type() == ElementType::f64 ? exact : static_cast<float>(exact));
}

Accumulator::Accumulator(ir::ReduceKind kind, ElementType type)
    : combiner_(combiner_of(kind)),
      type_(type),
      total_(identity_of(kind, type).cast(is_float(type) ? ElementType::f64 : type)) {}

void Accumulator::add(Scalar value) { total_ = apply_op(combiner_, std::array{total_, value.cast(total_.type())}); }

}  // namespace onnxc::interpreter
