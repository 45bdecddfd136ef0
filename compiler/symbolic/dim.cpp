#include "compiler/symbolic/dim.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "compiler/support/error.h"
#include "compiler/support/hash.h"
#include "compiler/symbolic/dim_factory.h"

namespace onnxc {

struct Dim::Sum {
  std::vector<Term> terms;
  Range range{0, 0};
  uint64_t index_mask = 0;
  uint64_t hash = 0;
};

namespace {

using AtomPointer = std::shared_ptr<const Atom>;
__extension__ using Wide = __int128;
constexpr Range unbounded;

/// The sizes in a network of padded, strided convolutions stay below this, and so remain readable in messages.
constexpr int64_t longest_atom = 32;
/// The element count of a tensor with eight padded axes has this many terms, and far fewer factors in each.
constexpr size_t most_product_terms = 256;
constexpr size_t highest_degree = 32;

[[noreturn]] void overflow() { fail("a size overflows 64 bits"); }

int64_t saturate(Wide value) { return static_cast<int64_t>(std::clamp<Wide>(value, unbounded.min, unbounded.max)); }

Range add_ranges(Range a, Range b) {
  return {a.min == unbounded.min || b.min == unbounded.min ? unbounded.min : saturate(Wide{a.min} + b.min),
          a.max == unbounded.max || b.max == unbounded.max ? unbounded.max : saturate(Wide{a.max} + b.max)};
}

Range multiply_ranges(Range a, Range b) {
  // Widening by one keeps an unbounded end unbounded when it is negated.
  const auto upper = [](int64_t end) { return end == unbounded.max ? Wide{end} + 1 : Wide{end}; };
  const std::array corners{Wide{a.min} * b.min, a.min * upper(b.max), upper(a.max) * b.min,
                           upper(a.max) * upper(b.max)};
  return {saturate(*std::ranges::min_element(corners)), saturate(*std::ranges::max_element(corners))};
}

bool atom_before(const AtomPointer& a, const AtomPointer& b) {
  return std::tie(a->kind, a->name, a->number, a->hash) < std::tie(b->kind, b->name, b->number, b->hash);
}

bool same_factors(const Term& a, const Term& b) {
  return std::ranges::equal(a.factors, b.factors, [](const auto& x, const auto& y) { return same_atom(*x, *y); });
}

/// Higher degrees come first, so that the first term can lead a polynomial division.
bool term_before(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::ranges::lexicographical_compare(a.factors, b.factors, atom_before);
}

int64_t length_of(const Dim& dim) {
  int64_t length = 0;
  for (const Term& term : dim.terms()) {
    for (const AtomPointer& atom : term.factors) length += atom->length;
  }
  return length;
}

void abbreviate(Atom& atom) {
  atom.abbreviation = std::make_shared<const Abbreviation>(Abbreviation{symbols_in(atom), samples_of(atom)});
  atom.name = fmt::format("size_{:012x}", atom.hash >> 16);
  atom.length = 1;
}

Dim finish_atom(Atom atom) {
  if (atom.range.min == atom.range.max) return atom.range.min;
  atom.index_mask |= atom.left.index_mask() | atom.right.index_mask();
  atom.hash = hash_text(atom.name);
  for (const uint64_t part :
       {static_cast<uint64_t>(atom.kind), static_cast<uint64_t>(atom.number), atom.left.hash(), atom.right.hash()}) {
    atom.hash = hash_combine(atom.hash, part);
  }
  if (atom.index_mask == 0) atom.length += length_of(atom.left) + length_of(atom.right);
  if (atom.length > longest_atom) abbreviate(atom);
  return Dim::of(std::make_shared<const Atom>(std::move(atom)));
}

/// The terms, with the offset as one more.
std::vector<Term> all_terms(const Dim& dim) {
  std::vector<Term> terms(dim.terms().begin(), dim.terms().end());
  if (dim.offset() != 0) terms.push_back({dim.offset(), {}});
  return terms;
}

size_t degree_of(const Dim& dim) { return dim.is_constant() ? 0 : dim.terms().front().factors.size(); }

bool is_too_long_to_multiply(const Dim& a, const Dim& b) {
  if (a.index_mask() != 0 || b.index_mask() != 0) return false;
  const size_t terms = a.terms().size() * b.terms().size();
  const bool multiplies_sums = terms > std::max(a.terms().size(), b.terms().size());
  return terms > 0 && ((multiplies_sums && terms > most_product_terms) || degree_of(a) + degree_of(b) > highest_degree);
}

}  // namespace

int64_t checked_add(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result)) overflow();
  return result;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) overflow();
  return result;
}

bool same_atom(const Atom& a, const Atom& b) {
  if (&a == &b) return true;
  if (a.hash != b.hash || a.kind != b.kind || a.name != b.name || a.number != b.number) return false;
  // Comparing operands would take exponential time. Equal hashes and equal samples do not happen by chance.
  if (a.abbreviation && b.abbreviation) return a.abbreviation->samples == b.abbreviation->samples;
  return a.left == b.left && a.right == b.right;
}

Dim DimFactory::sum(std::vector<Term> terms, int64_t offset) {
  std::ranges::sort(terms, term_before);
  Dim::Sum sum;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      offset = checked_add(offset, term.coefficient);
    } else if (!sum.terms.empty() && same_factors(sum.terms.back(), term)) {
      sum.terms.back().coefficient = checked_add(sum.terms.back().coefficient, term.coefficient);
    } else {
      sum.terms.push_back(std::move(term));
    }
  }
  std::erase_if(sum.terms, [](const Term& term) { return term.coefficient == 0; });
  Dim result = offset;
  if (sum.terms.empty()) return result;
  for (const Term& term : sum.terms) {
    Range range{term.coefficient, term.coefficient};
    sum.hash = hash_combine(sum.hash, term.coefficient);
    for (const AtomPointer& atom : term.factors) {
      range = multiply_ranges(range, atom->range);
      sum.index_mask |= atom->index_mask;
      sum.hash = hash_combine(sum.hash, atom->hash);
    }
    sum.range = add_ranges(sum.range, range);
  }
  result.sum_ = std::make_shared<const Dim::Sum>(std::move(sum));
  return result;
}

Dim DimFactory::binary(Atom::Kind kind, const Dim& left, const Dim& right, Range range) {
  return finish_atom({.kind = kind, .left = left, .right = right, .range = range});
}

Dim DimFactory::cofactor(Term term, size_t position) {
  term.factors.erase(term.factors.begin() + static_cast<ptrdiff_t>(position));
  return sum({std::move(term)}, 0);
}

Dim Dim::symbol(std::string name, Range range, std::optional<int64_t> typical) {
  return finish_atom({.kind = Atom::Kind::symbol, .name = std::move(name), .typical = typical, .range = range});
}

Dim Dim::index(int64_t number, const Dim& extent) {
  const int64_t most = extent.range().max;
  const Range range{0, most == unbounded.max ? most : std::max<int64_t>(most, 1) - 1};
  return finish_atom(
      {.kind = Atom::Kind::index, .number = number, .left = extent, .range = range, .index_mask = index_bit(number)});
}

Dim Dim::of(std::shared_ptr<const Atom> atom) { return DimFactory::sum({{1, {std::move(atom)}}}, 0); }

int64_t Dim::value() const {
  ONNXC_ASSERT(is_constant());
  return offset_;
}

Range Dim::range() const { return sum_ ? add_ranges(sum_->range, {offset_, offset_}) : Range{offset_, offset_}; }
std::span<const Term> Dim::terms() const { return sum_ ? sum_->terms : std::span<const Term>(); }
uint64_t Dim::index_mask() const { return sum_ ? sum_->index_mask : 0; }
uint64_t Dim::hash() const { return hash_combine(sum_ ? sum_->hash : 0, offset_); }

const Atom* Dim::as_atom() const {
  if (offset_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

bool Dim::operator==(const Dim& other) const {
  if (offset_ != other.offset_) return false;
  if (sum_ == other.sum_) return true;
  return sum_ && other.sum_ && sum_->hash == other.sum_->hash &&
         std::ranges::equal(terms(), other.terms(), [](const Term& a, const Term& b) {
           return a.coefficient == b.coefficient && same_factors(a, b);
         });
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a == 0) return b;
  if (b == 0) return a;
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return DimFactory::sum(std::move(terms), checked_add(a.offset(), b.offset()));
}

Dim operator-(const Dim& a) { return a * -1; }
Dim operator-(const Dim& a, const Dim& b) { return a == b ? Dim(0) : a + -b; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_multiply(a.value(), b.value());
  if (a == 1) return b;
  if (b == 1) return a;
  if (is_too_long_to_multiply(a, b)) return abbreviated(a) * abbreviated(b);
  std::vector<Term> terms;
  const std::vector<Term> right_terms = all_terms(b);
  for (const Term& left : all_terms(a)) {
    for (const Term& right : right_terms) {
      Term& term = terms.emplace_back(Term{checked_multiply(left.coefficient, right.coefficient), {}});
      std::ranges::merge(left.factors, right.factors, std::back_inserter(term.factors), atom_before);
    }
  }
  return DimFactory::sum(std::move(terms), 0);
}

Dim abbreviated(const Dim& dim) {
  ONNXC_ASSERT(dim.index_mask() == 0);
  const Atom* atom = dim.as_atom();
  if (dim.is_constant() || (atom != nullptr && atom->length == 1)) return dim;
  // Dividing by one makes an atom of any expression.
  return finish_atom(
      {.kind = Atom::Kind::floor_div, .left = dim, .right = 1, .range = dim.range(), .length = longest_atom});
}

std::optional<Dim> stride_along(const Dim& dim, int64_t index_number) {
  const auto depends = [&](const AtomPointer& atom) { return (atom->index_mask & index_bit(index_number)) != 0; };
  Dim stride = 0;
  for (const Term& term : dim.terms()) {
    const auto found = std::ranges::find_if(term.factors, depends);
    if (found == term.factors.end()) continue;
    if ((*found)->kind != Atom::Kind::index || std::ranges::count_if(term.factors, depends) > 1) return std::nullopt;
    stride = stride + DimFactory::cofactor(term, found - term.factors.begin());
  }
  return stride;
}

}  // namespace onnxc
