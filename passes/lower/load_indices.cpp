#include "passes/lower/load_indices.h"

#include <algorithm>

namespace onnxc::passes {
namespace {

using namespace ir;
using Kind = Expr::Kind;
using Facts = std::vector<Dim>;

/// Far more terms than the position in a tensor of the largest rank has.
constexpr int most_division_steps = 64;

bool is_op(const Expr& part, ScalarOp op) { return part.kind() == Kind::apply && part.op() == op; }

/// Adds what follows from `condition` being `truth`.
void add_facts(const Expr& condition, bool truth, Facts& facts) {
  if (is_op(condition, truth ? ScalarOp::bit_and : ScalarOp::bit_or)) {
    for (const Expr& argument : condition.arguments()) add_facts(argument, truth, facts);
    return;
  }
  const bool strict = is_op(condition, ScalarOp::less);
  if (!strict && !is_op(condition, ScalarOp::less_equal)) return;
  // Only sizes and indices can be subtracted without overflow.
  const auto is_size = [](const Expr& side) {
    return side.kind() == Kind::dim && (!side.dim().is_constant() || (side.dim().value() >= -largest_dimension &&
                                                                      side.dim().value() <= largest_dimension));
  };
  if (!std::ranges::all_of(condition.arguments(), is_size)) return;
  const Dim slack = condition.argument(1).dim() - condition.argument(0).dim() - (strict ? 1 : 0);
  facts.push_back(truth ? slack : -slack - 1);
}

bool is_nonnegative(const Dim& dim, const Facts& facts) {
  return std::ranges::count(facts, dim) > 0 || provably_at_most(0, dim) ||
         std::ranges::any_of(facts, [&](const Dim& fact) { return provably_at_most(fact, dim); });
}

std::optional<Dim> exact_quotient(const Term& term, const Term& divisor) {
  if (term.coefficient % divisor.coefficient != 0) return std::nullopt;
  auto factors = term.factors;
  for (const auto& wanted : divisor.factors) {
    const auto found =
        std::ranges::find_if(factors, [&](const auto& atom) { return Dim::of(atom) == Dim::of(wanted); });
    if (found == factors.end()) return std::nullopt;
    factors.erase(found);
  }
  Dim quotient = term.coefficient / divisor.coefficient;
  for (const auto& atom : factors) quotient = quotient * Dim::of(atom);
  return quotient;
}

/// The dividend is `quotient * divisor + rest`.
struct Division {
  Dim quotient;
  Dim rest;
};

/// As of polynomials, by a symbolic divisor. The rest need not be in range.
Division long_division(const Dim& dividend, const Dim& divisor) {
  const Term& leading = *std::ranges::max_element(divisor.terms(), {}, [](const Term& t) { return t.factors.size(); });
  Division division{0, dividend};
  for (int step = 0; step < most_division_steps; ++step) {
    std::optional<Dim> part;
    for (const Term& term : division.rest.terms()) {
      if (!part) part = exact_quotient(term, leading);
    }
    if (!part) break;
    division = {division.quotient + *part, division.rest - *part * divisor};
  }
  return {division.quotient, recombine_digits(division.rest)};
}

Division divide(const Dim& position, const Dim& extent, const Facts& facts) {
  const auto is_index = [&](const Dim& rest) {
    return is_nonnegative(rest, facts) && is_nonnegative(extent - 1 - rest, facts);
  };
  const Division plain{floor_div(position, extent), mod(position, extent)};
  if (!extent.is_constant()) {
    const Division division = long_division(position, extent);
    return is_index(division.rest) ? division : plain;
  }
  for (const Dim& fact : extent.value() > 1 ? facts : Facts()) {
    for (const Dim& rest : {fact, extent - 1 - fact}) {
      if (mod(position - rest, extent) == 0 && is_index(rest)) return {floor_div(position - rest, extent), rest};
    }
  }
  return plain;
}

}  // namespace

LoadIndices::LoadIndices(const Expr& formula) {
  std::vector<Expr> parts;
  for_each_part(formula, [&](const Expr& part) { parts.push_back(part); });
  // Each part comes before its arguments, which keep only what holds at all their uses.
  for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
    for (size_t k = 0; k < part->arguments().size(); ++k) {
      Facts here = facts_[*part];
      if (k > 0 && is_op(*part, ScalarOp::select)) add_facts(part->argument(0), k == 1, here);
      const auto [entry, is_new] = facts_.try_emplace(part->argument(k), here);
      if (!is_new) std::erase_if(entry->second, [&](const Dim& fact) { return std::ranges::count(here, fact) == 0; });
    }
  }
}

std::vector<Dim> LoadIndices::of(const Expr& load, const Shape& shape) const {
  const auto found = facts_.find(load);
  const Facts facts = found == facts_.end() ? Facts() : found->second;
  std::vector<Dim> index(shape.size());
  const auto outermost =
      static_cast<size_t>(std::ranges::find_if(shape, [](const Dim& d) { return d != 1; }) - shape.begin());
  Dim position = load.argument(0).dim();
  for (size_t axis = shape.size(); axis-- > outermost;) {
    const Division division = axis == outermost ? Division{0, position} : divide(position, shape[axis], facts);
    index[axis] = division.rest;
    position = division.quotient;
  }
  return index;
}

}  // namespace onnxc::passes
