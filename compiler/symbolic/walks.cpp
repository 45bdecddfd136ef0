// What goes through a whole expression. Each walk visits an abbreviated atom at most once.

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "compiler/symbolic/dim.h"
#include "compiler/symbolic/dim_factory.h"
#include "compiler/symbolic/long_sizes.h"

namespace onnxc {
namespace {

using AtomPointer = std::shared_ptr<const Atom>;
using ValueOf = std::function<int64_t(const Atom&)>;

bool is_leaf(const Atom& atom) { return atom.kind == Atom::Kind::symbol || atom.kind == Atom::Kind::index; }

class Substituter {
 public:
  Substituter(const Substitution& replacement, bool only_indices)
      : replacement_(replacement), only_indices_(only_indices) {}

  Dim in(const Dim& dim) {
    if (dim.is_constant() || (only_indices_ && dim.index_mask() == 0)) return dim;
    std::vector<Term> terms;
    int64_t offset = dim.offset();
    bool changed = false;
    for (const Term& term : dim.terms()) {
      Term kept{term.coefficient, {}};
      std::vector<Dim> others;
      for (const AtomPointer& atom : term.factors) {
        if (std::optional<Dim> other = in(atom)) {
          others.push_back(std::move(*other));
        } else {
          kept.factors.push_back(atom);
        }
      }
      if (others.empty()) {
        terms.push_back(std::move(kept));
        continue;
      }
      changed = true;
      Dim product = DimFactory::sum({std::move(kept)}, 0);
      for (const Dim& other : others) product = product * other;
      terms.insert(terms.end(), product.terms().begin(), product.terms().end());
      offset = checked_add(offset, product.offset());
    }
    return changed ? DimFactory::sum(std::move(terms), offset) : dim;
  }

 private:
  /// Nothing if the atom stays as it is.
  std::optional<Dim> in(const AtomPointer& atom) {
    if (only_indices_ && atom->index_mask == 0) return std::nullopt;
    if (is_leaf(*atom) || atom->abbreviation) {
      if (std::optional<Dim> other = replacement_(*atom)) return other;
    }
    if (!atom->abbreviation) return in_operands(atom);
    if (const auto found = done_.find(atom->hash); found != done_.end()) return found->second;
    // Every symbol is offered, since some callers only look at them.
    const auto replaced = std::ranges::count_if(
        atom->abbreviation->symbols, [&](const Dim& symbol) { return replacement_(*symbol.as_atom()).has_value(); });
    return done_[atom->hash] = replaced > 0 ? in_operands(atom) : std::nullopt;
  }

  std::optional<Dim> in_operands(const AtomPointer& atom) {
    const Dim left = in(atom->left);
    const Dim right = in(atom->right);
    if (left == atom->left && right == atom->right) return std::nullopt;
    switch (atom->kind) {
      case Atom::Kind::index:
        return Dim::index(atom->number, left);
      case Atom::Kind::floor_div:
        // A division by one only stands for an abbreviation.
        return atom->right == 1 && left.index_mask() == 0 ? opaque_if_mixed(left) : floor_div(left, right);
      case Atom::Kind::mod:
        return mod(left, right);
      case Atom::Kind::min:
        return min(left, right);
      default:
        return max(left, right);
    }
  }

  const Substitution& replacement_;
  bool only_indices_;
  std::unordered_map<uint64_t, std::optional<Dim>> done_;
};

struct Exactly {
  using Number = int64_t;
  static Number add(Number a, Number b) { return checked_add(a, b); }
  static Number multiply(Number a, Number b) { return checked_multiply(a, b); }
  static Number quotient(Number a, Number b) { return floor_div_int(a, b); }
  static Number remainder(Number a, Number b) { return mod_int(a, b); }
};

/// Stays within the range of a float, so that no product of a few estimates is infinite.
struct Roughly {
  using Number = double;
  static constexpr Number largest = std::numeric_limits<float>::max();
  static Number add(Number a, Number b) { return a + b; }
  static Number multiply(Number a, Number b) { return std::clamp(a * b, -largest, largest); }
  static Number quotient(Number a, Number b) { return b == 0 ? 0 : std::floor(a / b); }
  static Number remainder(Number a, Number b) { return b == 0 ? 0 : a - b * quotient(a, b); }
};

template <class Arithmetic>
class Evaluator {
 public:
  using Number = Arithmetic::Number;
  explicit Evaluator(const ValueOf& value_of) : value_of_(value_of) {}

  Number of(const Dim& dim) {
    auto result = static_cast<Number>(dim.offset());
    for (const Term& term : dim.terms()) {
      auto product = static_cast<Number>(term.coefficient);
      for (const AtomPointer& atom : term.factors) product = Arithmetic::multiply(product, of(*atom));
      result = Arithmetic::add(result, product);
    }
    return result;
  }

 private:
  Number of(const Atom& atom) {
    if (is_leaf(atom)) return static_cast<Number>(value_of_(atom));
    if (!atom.abbreviation) return from_operands(atom);
    if (const auto found = done_.find(atom.hash); found != done_.end()) return found->second;
    return done_[atom.hash] = from_operands(atom);
  }

  Number from_operands(const Atom& atom) {
    const Number left = of(atom.left);
    const Number right = of(atom.right);
    if (atom.kind == Atom::Kind::floor_div) return Arithmetic::quotient(left, right);
    if (atom.kind == Atom::Kind::mod) return Arithmetic::remainder(left, right);
    return atom.kind == Atom::Kind::min ? std::min(left, right) : std::max(left, right);
  }

  const ValueOf& value_of_;
  std::unordered_map<uint64_t, Number> done_;
};

struct SymbolCollector {
  void add(const Dim& dim) {
    for (const Term& term : dim.terms()) {
      for (const AtomPointer& atom : term.factors) add(atom);
    }
  }

  void add(const AtomPointer& atom) {
    if (atom->kind == Atom::Kind::symbol) {
      if (names.insert(atom->name).second) symbols.push_back(Dim::of(atom));
    } else if (atom->abbreviation) {
      for (const Dim& symbol : atom->abbreviation->symbols) {
        if (names.insert(symbol.as_atom()->name).second) symbols.push_back(symbol);
      }
    } else if (atom->kind != Atom::Kind::index) {
      add(atom->left);
      add(atom->right);
    }
  }

  std::vector<Dim> symbols;
  std::unordered_set<std::string_view> names;
};

}  // namespace

Dim substitute(const Dim& dim, const Substitution& replacement) { return Substituter(replacement, false).in(dim); }
Dim substitute_indices(const Dim& dim, const Substitution& replacement) {
  return Substituter(replacement, true).in(dim);
}
int64_t evaluate(const Dim& dim, const ValueOf& value_of) { return Evaluator<Exactly>(value_of).of(dim); }
double estimate(const Dim& dim, const ValueOf& value_of) { return Evaluator<Roughly>(value_of).of(dim); }

std::vector<Dim> symbols_in(const Dim& dim) {
  SymbolCollector collector;
  collector.add(dim);
  return std::move(collector.symbols);
}

std::vector<Dim> symbols_in(const Atom& atom) {
  SymbolCollector collector;
  collector.add(atom.left);
  collector.add(atom.right);
  return std::move(collector.symbols);
}

}  // namespace onnxc
