// Comparisons of symbolic dimensions, and what is built on them.

#include <algorithm>

#include "compiler/support/error.h"
#include "compiler/symbolic/dim.h"
#include "compiler/symbolic/dim_factory.h"

namespace onnxc {
namespace {

/// How many minima and maxima a proof may look into; each doubles the work.
constexpr int proof_depth = 3;
/// How many cases a proof may split into in all, since long products offer many minima and maxima at each depth.
constexpr int proof_cases = 48;

enum class Side : uint8_t { lower, upper };

std::optional<Dim> bound_over_indices(const Dim& dim, Side side);

std::optional<Dim> bound_of_atom(const Atom& atom, Side side) {
  const bool by_size = atom.right.index_mask() == 0 && atom.right.range().min >= 0;
  if (atom.kind == Atom::Kind::index) return side == Side::upper ? atom.left - 1 : 0;
  if (atom.kind == Atom::Kind::mod && by_size) return side == Side::upper ? atom.right - 1 : 0;
  const std::optional<Dim> left = bound_over_indices(atom.left, side);
  const std::optional<Dim> right = bound_over_indices(atom.right, side);
  if (!left || !right) return std::nullopt;
  if (atom.kind == Atom::Kind::floor_div && by_size) return floor_div(*left, atom.right);
  if (atom.kind == Atom::Kind::min) return min(*left, *right);
  if (atom.kind == Atom::Kind::max) return max(*left, *right);
  return std::nullopt;
}

/// A bound that has no loop indices in it.
std::optional<Dim> bound_over_indices(const Dim& dim, Side side) {
  if (dim.index_mask() == 0) return dim;
  Dim result = dim.offset();
  for (const Term& term : dim.terms()) {
    const bool varies = std::ranges::any_of(term.factors, [](const auto& atom) { return atom->index_mask != 0; });
    const Side factor_side = (term.coefficient > 0) == (side == Side::upper) ? Side::upper : Side::lower;
    Dim product = term.coefficient;
    for (const auto& atom : term.factors) {
      // A product grows with each factor only if none is negative.
      if (varies && term.factors.size() > 1 && atom->range.min < 0) return std::nullopt;
      std::optional<Dim> factor = atom->index_mask == 0 ? Dim::of(atom) : bound_of_atom(*atom, factor_side);
      if (!factor) return std::nullopt;
      if (varies && term.factors.size() > 1 && factor_side == Side::lower) factor = max(*factor, 0);
      product = product * *factor;
    }
    result = result + product;
  }
  return result;
}

bool provably_nonnegative(const Dim& dim, int depth, int& cases_left) {
  if (dim.range().min >= 0) return true;
  if (dim.range().max < 0 || depth == 0 || is_negative_on_a_sample(dim)) return false;
  const std::optional<Dim> lower = dim.index_mask() == 0 ? std::nullopt : bound_over_indices(dim, Side::lower);
  if (lower && provably_nonnegative(*lower, depth, cases_left)) return true;
  for (const Term& term : dim.terms()) {
    for (size_t k = 0; k < term.factors.size(); ++k) {
      const Atom& atom = *term.factors[k];
      if (atom.kind != Atom::Kind::min && atom.kind != Atom::Kind::max) continue;
      if (--cases_left < 0) return false;
      const Dim cofactor = DimFactory::cofactor(term, k);
      const auto holds_for = [&](const Dim& operand) {
        return provably_nonnegative(dim + cofactor * (operand - Dim::of(term.factors[k])), depth - 1, cases_left);
      };
      // The atom equals one operand, and where it counts in our favour it is at least as good as either.
      const bool either = atom.kind == Atom::Kind::max ? cofactor.range().min >= 0 : cofactor.range().max <= 0;
      if (either ? holds_for(atom.left) || holds_for(atom.right) : holds_for(atom.left) && holds_for(atom.right)) {
        return true;
      }
    }
  }
  return false;
}

/// Whether arithmetic on `dim` could overflow, as on the INT64_MAX that ends a slice.
bool is_extreme(const Dim& dim) {
  constexpr int64_t limit = int64_t{1} << 60;
  return dim.offset() > limit || dim.offset() < -limit;
}

Dim ordered_atom(Atom::Kind kind, const Dim& a, const Dim& b, Range range) {
  const bool swap = a.is_constant() || (!b.is_constant() && b.hash() < a.hash());
  return DimFactory::binary(kind, swap ? b : a, swap ? a : b, range);
}

}  // namespace

bool provably_at_most(const Dim& a, const Dim& b) {
  const Range left = a.range();
  const Range right = b.range();
  if (left.max <= right.min || a == b) return true;
  if (left.min > right.max || is_extreme(a) || is_extreme(b)) return false;
  int cases_left = proof_cases;
  try {
    return provably_nonnegative(b - a, proof_depth, cases_left);
  } catch (const UserError&) {
    return false;  // A coefficient overflowed on the way, which says nothing about the sizes themselves.
  }
}

Dim min(const Dim& a, const Dim& b) {
  if (provably_at_most(a, b)) return a;
  if (provably_at_most(b, a)) return b;
  return ordered_atom(Atom::Kind::min, a, b,
                      {std::min(a.range().min, b.range().min), std::min(a.range().max, b.range().max)});
}

Dim max(const Dim& a, const Dim& b) {
  if (provably_at_most(a, b)) return b;
  if (provably_at_most(b, a)) return a;
  return ordered_atom(Atom::Kind::max, a, b,
                      {std::max(a.range().min, b.range().min), std::max(a.range().max, b.range().max)});
}

Dim is_less(const Dim& a, const Dim& b) {
  if (a.range().max < b.range().min) return 1;
  if (provably_at_most(b, a)) return 0;
  return min(max(b - a, 0), 1);
}

Dim is_equal(const Dim& a, const Dim& b) { return 1 - is_less(a, b) - is_less(b, a); }

Dim choose(const Dim& condition, const Dim& if_true, const Dim& if_false) {
  if (if_true == if_false) return if_true;
  if (condition.is_constant()) return condition.value() == 0 ? if_false : if_true;
  return condition * if_true + (1 - condition) * if_false;
}

}  // namespace onnxc
