#include "backends/gpu/kernels/index_bound.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/support/error.h"

namespace onnxc::backends::gpu {
namespace {

using ir::Expr;

Dim absolute(const Dim& dim) { return dim.range().min >= 0 ? dim : max(dim, -dim); }

}  // namespace

bool counts_as_size(const Range& range) {
  const bool is_short = -largest_small_index <= range.min && range.max <= largest_small_index;
  const bool is_open = range.min != range.max && (range.max > UINT32_MAX || range.min < INT32_MIN);
  return is_short || is_open;
}

Dim IndexBound::raised_to(const Dim& magnitude) {
  offset_ = std::max(offset_, magnitude.offset());
  for (const Term& term : magnitude.terms()) {
    Dim monomial = 1;
    for (const auto& atom : term.factors) monomial = monomial * absolute(Dim::of(atom));
    auto known = std::ranges::find(monomials_, monomial, &std::pair<Dim, int64_t>::first);
    if (known == monomials_.end()) known = monomials_.emplace(known, monomial, 0);
    known->second = std::max(known->second, absolute(term.coefficient).value());
  }
  return magnitude;
}

Dim IndexBound::magnitude_of(const Dim& dim) {
  Dim sum = absolute(dim.offset());
  for (const Term& term : dim.terms()) {
    Dim product = absolute(term.coefficient);
    for (const auto& atom : term.factors) product = product * magnitude_of(atom);
    sum = sum + product;
  }
  return raised_to(sum);
}

Dim IndexBound::magnitude_of(const std::shared_ptr<const Atom>& atom) {
  if (atom->index_mask == 0) return absolute(Dim::of(atom));
  const Dim left = magnitude_of(atom->left);
  if (atom->kind == Atom::Kind::index) return left;
  const Dim right = magnitude_of(atom->right);
  if (atom->kind == Atom::Kind::mod) return right;
  if (atom->kind != Atom::Kind::floor_div) return max(left, right);
  return atom->right.index_mask() == 0 ? floor_div(left, max(absolute(atom->right), 1)) + 1 : left;
}

void IndexBound::cover(const Dim& dim) {
  try {
    magnitude_of(dim);
  } catch (const UserError&) {
    overflowed_ = true;
  }
}

void IndexBound::cover(const Expr& formula) {
  // What is missing here depends on data, and keeps its 64 bits.
  std::unordered_map<Expr, Dim, ir::ExprHash> magnitudes;
  const auto magnitude = [&](const Expr& part) -> std::optional<Dim> {
    if (part.kind() == Expr::Kind::reduce) magnitude_of(part.extent());
    if (!is_integer(part.type())) return std::nullopt;
    if (part.kind() == Expr::Kind::dim || part.kind() == Expr::Kind::constant) {
      const Dim number = part.kind() == Expr::Kind::dim ? part.dim() : Dim(part.value().as_int());
      const bool is_size = number.index_mask() != 0 || counts_as_size(number.range());
      return is_size ? std::optional(magnitude_of(number)) : std::nullopt;
    }
    if (part.kind() != Expr::Kind::apply && part.kind() != Expr::Kind::checked) return std::nullopt;
    const bool chooses = part.kind() == Expr::Kind::checked || part.is(ir::ScalarOp::select);
    std::optional<Dim> total;
    for (const Expr& argument : std::span(part.arguments()).subspan(chooses ? 1 : 0)) {
      const auto known = magnitudes.find(argument);
      if (known == magnitudes.end() && !chooses) return std::nullopt;
      if (known == magnitudes.end()) continue;
      total = !total ? known->second : part.is(ir::ScalarOp::mul) ? *total * known->second : *total + known->second;
    }
    return total ? std::optional(raised_to(*total)) : std::nullopt;
  };
  try {
    for_each_part(formula, [&](const Expr& part) {
      if (const std::optional<Dim> found = magnitude(part)) magnitudes.emplace(part, *found);
    });
  } catch (const UserError&) {
    overflowed_ = true;
  }
}

Dim IndexBound::is_small() const {
  const auto is_huge = [](const auto& term) { return term.second > largest_small_index; };
  if (overflowed_ || offset_ > largest_small_index || std::ranges::any_of(monomials_, is_huge)) return 0;
  Dim bound = offset_;
  // Each term is capped, so that the sum cannot overflow while a run evaluates it.
  for (const auto& [monomial, coefficient] : monomials_)
    bound = bound + min(monomial, largest_small_index / std::max<int64_t>(coefficient, 1) + 1) * coefficient;
  return is_less(bound, largest_small_index);
}

}  // namespace onnxc::backends::gpu
