// Division and remainder of symbolic dimensions. Most of them come from reshapes and cancel.

#include <algorithm>
#include <numeric>

#include "compiler/support/error.h"
#include "compiler/symbolic/dim.h"
#include "compiler/symbolic/dim_factory.h"

namespace onnxc {
namespace {

constexpr Range unbounded;
/// Each step of a polynomial division lowers the degree; sizes have only a few factors.
constexpr int division_steps = 4;

struct Division {
  Dim quotient;
  Dim remainder;
};

Division divide(const Dim& a, const Dim& b);

/// Removes `atom` from the factors of `term`, if it is there.
bool take_factor(Term& term, const Atom& atom) {
  const auto found = std::ranges::find_if(term.factors, [&](const auto& factor) { return same_atom(*factor, atom); });
  if (found == term.factors.end()) return false;
  term.factors.erase(found);
  return true;
}

std::optional<Term> divide_exactly(Term term, const Term& divisor) {
  if (mod_int(term.coefficient, divisor.coefficient) != 0) return std::nullopt;
  term.coefficient = floor_div_int(term.coefficient, divisor.coefficient);
  for (const auto& factor : divisor.factors) {
    if (!take_factor(term, *factor)) return std::nullopt;
  }
  return term;
}

Term leading_term(const Dim& dim) { return dim.is_constant() ? Term{dim.value(), {}} : dim.terms().front(); }
bool is_monomial(const Dim& dim) { return dim.is_constant() || (dim.terms().size() == 1 && dim.offset() == 0); }

/// Takes the evident multiples of `b` out of `a`. The remainder may be of any size.
Division take_multiples(const Dim& a, const Dim& b) {
  Division result{b.is_constant() ? floor_div_int(a.offset(), b.value()) : 0, a};
  result.remainder = a - result.quotient * b;
  const Term lead = leading_term(b);
  for (int step = 0; step < division_steps; ++step) {
    std::vector<Term> multiples;
    for (const Term& term : result.remainder.terms()) {
      if (std::optional<Term> multiple = divide_exactly(term, lead)) multiples.push_back(*multiple);
    }
    if (multiples.empty()) break;
    const Dim part = DimFactory::sum(std::move(multiples), 0);
    result = {result.quotient + part, result.remainder - part * b};
  }
  return result;
}

bool is_digit(const Dim& value, const Dim& base) {
  return provably_at_most(0, value) && provably_at_most(value + 1, base);
}

Term common_factor(Term a, const Term& b) {
  Term result{std::gcd(mod_int(a.coefficient, b.coefficient), b.coefficient), {}};
  for (const auto& factor : b.factors) {
    if (take_factor(a, *factor)) result.factors.push_back(factor);
  }
  return result;
}

/// With `0 <= y < g`, `(g*x + y) / (g*n)` is `x / n`.
std::optional<Division> cancel_common_factor(const Dim& a, const Dim& b) {
  if (!is_monomial(b) || b.range().min < 0) return std::nullopt;
  for (const Term& term : a.terms()) {
    const Term common = common_factor(term, leading_term(b));
    const Dim factor = DimFactory::sum({common}, 0);
    if (factor == 1 || factor == b) continue;
    const Division split = take_multiples(a, factor);
    if (!is_digit(split.remainder, factor)) continue;
    const Division rest = divide(split.quotient, DimFactory::sum({*divide_exactly(leading_term(b), common)}, 0));
    return Division{rest.quotient, rest.remainder * factor + split.remainder};
  }
  return std::nullopt;
}

Range quotient_range(Range a, Range b) {
  if (b.min < 0) return unbounded;
  if (b.min != b.max) return {std::min<int64_t>(a.min, 0), std::max<int64_t>(a.max, 0)};
  return {a.min == unbounded.min ? a.min : floor_div_int(a.min, b.min),
          a.max == unbounded.max ? a.max : floor_div_int(a.max, b.min)};
}

Range remainder_range(Range b) {
  if (b.min < 0) return unbounded;
  return {0, b.max == unbounded.max ? b.max : std::max<int64_t>(b.max, 1) - 1};
}

/// For an `a` with no evident multiple of `b` left in it.
Division divide_rest(const Dim& a, const Dim& b) {
  if (a == 0 || is_digit(a, b)) return {0, a};
  const bool positive = b.range().min >= 0;
  if (positive && a == -1) return {-1, b - 1};
  if (std::optional<Division> cancelled = cancel_common_factor(a, b)) return *cancelled;

  const Dim variable_part = a - a.offset();
  const Atom* inner = positive ? variable_part.as_atom() : nullptr;
  if (inner != nullptr && inner->right.range().min < 0) inner = nullptr;
  if (inner != nullptr && inner->kind == Atom::Kind::mod && a.offset() == 0) {
    if (const Division ratio = take_multiples(inner->right, b); ratio.remainder == 0) {
      const Division outer = divide(inner->left, b);
      return {mod(outer.quotient, ratio.quotient), outer.remainder};
    }
  }
  const Dim quotient = inner != nullptr && inner->kind == Atom::Kind::floor_div
                           ? floor_div(inner->left + a.offset() * inner->right, inner->right * b)
                           : DimFactory::binary(Atom::Kind::floor_div, a, b, quotient_range(a.range(), b.range()));
  if (quotient.is_constant()) return {quotient, a - quotient * b};
  return {quotient, DimFactory::binary(Atom::Kind::mod, a, b, remainder_range(b.range()))};
}

Division divide(const Dim& a, const Dim& b) {
  if (b == 0) return {0, 0};
  if (b == 1) return {a, 0};
  if (a.is_constant() && b.is_constant()) return {floor_div_int(a.value(), b.value()), mod_int(a.value(), b.value())};
  if (b.is_constant() && b.value() < 0) {
    const Division mirrored = divide(-a, -b);
    return {mirrored.quotient, -mirrored.remainder};
  }
  if (is_digit(a, b)) return {0, a};
  const Division split = take_multiples(a, b);
  const Division rest = divide_rest(split.remainder, b);
  // Taking multiples of a sum can add terms; that pays only if the division goes away.
  if (!is_monomial(b) && !rest.quotient.is_constant() && split.quotient != 0) return divide_rest(a, b);
  return {split.quotient + rest.quotient, rest.remainder};
}

int count_divisions(const Dim& dim) {
  int count = 0;
  for (const Term& term : dim.terms()) {
    for (const auto& atom : term.factors) {
      if (atom->index_mask == 0 || atom->kind == Atom::Kind::index) continue;
      count += 1 + count_divisions(atom->left) + count_divisions(atom->right);
    }
  }
  return count;
}

/// Other spellings of the remainder `digit`, in terms of what else `dim` holds.
std::vector<Dim> respellings(const Atom& digit, const Dim& dim) {
  const Dim higher = floor_div(digit.left, digit.right);
  std::vector<Dim> result{digit.left - digit.right * higher};
  for (const Term& term : dim.terms()) {
    for (const auto& next : term.factors) {
      if (next->kind != Atom::Kind::mod || next->left != higher || next->right.range().min < 0) continue;
      result.push_back(mod(digit.left, digit.right * next->right) - digit.right * Dim::of(next));
    }
  }
  return result;
}

}  // namespace

int64_t floor_div_int(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return (-Dim(a)).value();
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

int64_t mod_int(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return 0;
  return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
}

Dim floor_div(const Dim& a, const Dim& b) { return divide(a, b).quotient; }
Dim mod(const Dim& a, const Dim& b) { return divide(a, b).remainder; }
Dim ceil_div(const Dim& a, const Dim& b) { return floor_div(a + (b - 1), b); }

Dim recombine_digits(const Dim& dim) {
  const int divisions = count_divisions(dim);
  if (divisions < 2) return dim;
  for (const Term& term : dim.terms()) {
    for (size_t k = 0; k < term.factors.size(); ++k) {
      const Atom& digit = *term.factors[k];
      if (digit.kind != Atom::Kind::mod || digit.index_mask == 0 || digit.right.range().min < 0) continue;
      for (const Dim& respelled : respellings(digit, dim)) {
        const Dim candidate = dim + DimFactory::cofactor(term, k) * (respelled - Dim::of(term.factors[k]));
        if (count_divisions(candidate) < divisions) return recombine_digits(candidate);
      }
    }
  }
  return dim;
}

}  // namespace onnxc
