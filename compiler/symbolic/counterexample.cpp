// Most comparisons that are asked about are false. Trying a few values settles that long before a proof gives up.

#include <algorithm>

#include "compiler/support/hash.h"
#include "compiler/symbolic/dim_factory.h"

namespace onnxc {
namespace {

constexpr uint64_t trials = std::tuple_size_v<Samples>;

std::optional<int64_t> sample(const Dim& dim, uint64_t trial);

/// Odd trials take tiny values, where minima and maxima switch sides.
int64_t sample_between(int64_t least, int64_t most, uint64_t bits, uint64_t trial) {
  const auto value = static_cast<int64_t>(bits % (trial % 2 == 1 ? 3 : 200));
  return std::clamp(value, least, most);
}

/// Nothing where simplification takes the atom never to be evaluated: in an empty loop, or with a divisor of zero.
std::optional<int64_t> sample(const Atom& atom, uint64_t trial) {
  if (atom.abbreviation) return atom.abbreviation->samples[trial];
  if (atom.range.min > atom.range.max) return std::nullopt;
  const uint64_t bits = hash_combine(trial, atom.hash);
  if (atom.kind == Atom::Kind::symbol) return sample_between(atom.range.min, atom.range.max, bits, trial);
  const std::optional<int64_t> left = sample(atom.left, trial);
  if (!left) return std::nullopt;
  if (atom.kind == Atom::Kind::index) return *left > 0 ? std::optional(bits % 2 == 0 ? 0 : *left - 1) : std::nullopt;
  const std::optional<int64_t> right = sample(atom.right, trial);
  if (!right) return std::nullopt;
  if (atom.kind == Atom::Kind::min) return std::min(*left, *right);
  if (atom.kind == Atom::Kind::max) return std::max(*left, *right);
  if (*right <= 0) return std::nullopt;
  return atom.kind == Atom::Kind::mod ? mod_int(*left, *right) : floor_div_int(*left, *right);
}

std::optional<int64_t> sample(const Dim& dim, uint64_t trial) {
  int64_t sum = dim.offset();
  for (const Term& term : dim.terms()) {
    int64_t product = term.coefficient;
    for (const auto& atom : term.factors) {
      const std::optional<int64_t> factor = sample(*atom, trial);
      if (!factor || __builtin_mul_overflow(product, *factor, &product)) return std::nullopt;
    }
    if (__builtin_add_overflow(sum, product, &sum)) return std::nullopt;
  }
  return sum;
}

}  // namespace

Samples samples_of(const Atom& atom) {
  Samples samples;
  for (uint64_t trial = 0; trial < trials; ++trial) samples[trial] = sample(atom, trial);
  return samples;
}

bool is_negative_on_a_sample(const Dim& dim) {
  for (uint64_t trial = 0; trial < trials; ++trial) {
    if (sample(dim, trial).value_or(0) < 0) return true;
  }
  return false;
}

}  // namespace onnxc
