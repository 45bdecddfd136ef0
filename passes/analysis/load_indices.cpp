#include "passes/analysis/load_indices.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/ir/positions.h"

namespace onnxc::passes {
namespace {

using namespace ir;
using Kind = Expr::Kind;
using Facts = std::vector<Dim>;

/// Far more terms than the position in a tensor of the largest rank has.
constexpr int most_division_steps = 64;

/// Adds what follows from `condition` being `truth`.
void add_facts(const Expr& condition, bool truth, Facts& facts) {
  if (condition.is(truth ? ScalarOp::bit_and : ScalarOp::bit_or)) {
    for (const Expr& argument : condition.arguments()) add_facts(argument, truth, facts);
    return;
  }
  if (const std::optional<Dim> slack = slack_of(condition)) facts.push_back(truth ? *slack : -*slack - 1);
}

bool is_nonnegative(const Dim& dim, const Facts& facts) {
  const Atom* atom = dim.as_atom();
  if (atom != nullptr && atom->kind == Atom::Kind::min && is_nonnegative(atom->left, facts) &&
      is_nonnegative(atom->right, facts)) {
    return true;
  }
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

/// By a constant, coefficient by coefficient. The rest need not be in range.
Division termwise_division(const Dim& dividend, int64_t divisor) {
  Dim quotient = floor_div(dividend.offset(), divisor);
  for (const Term& term : dividend.terms()) {
    const int64_t multiple = floor_div(term.coefficient, divisor).value();
    if (multiple != 0) quotient = quotient + exact_quotient({multiple, term.factors}, {1, {}}).value();
  }
  return {quotient, dividend - quotient * divisor};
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
  if (extent.value() <= 1) return plain;
  for (const Dim& fact : facts) {
    for (const Dim& rest : {fact, extent - 1 - fact}) {
      if (mod(position - rest, extent) == 0 && is_index(rest)) return {floor_div(position - rest, extent), rest};
    }
  }
  const Division division = termwise_division(position, extent.value());
  return is_index(division.rest) ? division : plain;
}

std::vector<Dim> indices_of(Dim position, const Shape& shape, Facts facts) {
  // Nothing is read from an empty tensor.
  for (const Dim& extent : shape) {
    if (!extent.is_constant()) facts.push_back(extent - 1);
  }
  std::vector<Dim> index(shape.size());
  const auto outermost = std::ranges::find_if(shape, [](const Dim& extent) { return extent != 1; }) - shape.begin();
  for (int64_t axis = std::ssize(shape) - 1; axis >= outermost; --axis) {
    const Division division = axis == outermost ? Division{0, position} : divide(position, shape[axis], facts);
    index[axis] = division.rest;
    position = division.quotient;
  }
  return index;
}

/// Rewrites a formula, or the body of one reduction.
class Rewriter {
 public:
  Rewriter(const Expr& root, const Facts& facts, const LoadRule& rule) : rule_(rule), facts_{{root, facts}} {
    std::vector<Expr> parts;
    for_each_part(root, [&](const Expr& part) { parts.push_back(part); });
    // Each part comes before its arguments, which keep only what holds at all their uses.
    for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
      for (size_t k = 0; k < part->arguments().size(); ++k) {
        Facts here = facts_.at(*part);
        if (k > 0 && part->is(ScalarOp::select)) add_facts(part->argument(0), k == 1, here);
        const auto [entry, is_new] = facts_.try_emplace(part->argument(k), here);
        if (!is_new) std::erase_if(entry->second, [&](const Dim& fact) { return std::ranges::count(here, fact) == 0; });
      }
    }
  }

  Expr rewritten(const Expr& part) {
    if (const auto found = done_.find(part); found != done_.end()) return found->second;
    const Expr result = part.kind() == Kind::reduce ? rewritten_reduction(part) : rewritten_part(part);
    return done_[part] = result;
  }

 private:
  Expr rewritten_part(const Expr& part) {
    std::vector<Expr> arguments;
    for (const Expr& argument : part.arguments()) arguments.push_back(rewritten(argument));
    if (part.kind() == Kind::checked) return Expr::checked(arguments[0], arguments[1], part.message());
    if (part.kind() == Kind::apply) return Expr::apply(part.op(), std::move(arguments), part.type());
    if (part.kind() != Kind::load) return part;
    return rule_(Expr::load(part.operand(), part.type(), arguments[0]),
                 [&](const Shape& shape) { return indices_of(arguments[0].dim(), shape, facts_.at(part)); });
  }

  Expr rewritten_reduction(const Expr& reduction) {
    return Expr::reduce(reduction.reduce_kind(), reduction.extent(), [&](const Dim& index) {
      const Expr body = substitute(reduction.argument(0), index_to(reduction.bound_index(), index));
      return Rewriter(body, facts_.at(reduction), rule_).rewritten(body);
    });
  }

  const LoadRule& rule_;
  /// For each part, sizes that are not negative whenever it is evaluated.
  std::unordered_map<Expr, Facts, ExprHash> facts_;
  std::unordered_map<Expr, Expr, ExprHash> done_;
};

}  // namespace

Expr rewrite_loads(const Expr& formula, const LoadRule& rule) { return Rewriter(formula, {}, rule).rewritten(formula); }

}  // namespace onnxc::passes
