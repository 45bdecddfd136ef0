#include "passes/analysis/open_sizes.h"

#include <algorithm>

namespace onnxc::passes {
namespace {

/// For a sequence, or a size that depends on data: the tokens of a paragraph, at which encoders are usually measured.
constexpr int64_t unknown_size = 128;

int64_t within_range(const Atom& atom, int64_t size) { return std::clamp(size, atom.range.min, atom.range.max); }

int64_t best_guess(const Atom& atom) { return atom.typical.value_or(unknown_size); }

double estimate_with(const Dim& size, int64_t (*guess)(const Atom&)) {
  const double value = estimate(size, [&](const Atom& atom) { return within_range(atom, guess(atom)); });
  return size.is_constant() ? value : std::max(value, 1.0);
}

}  // namespace

double typical(const Dim& size) { return estimate_with(size, best_guess); }

double low_estimate(const Dim& size) {
  return estimate_with(size, [](const Atom& atom) { return atom.typical.value_or(1); });
}

double high_estimate(const Dim& size) {
  return estimate_with(size, [](const Atom& atom) { return std::max(best_guess(atom), unknown_size); });
}

std::optional<Dim> at_typical_size(const Atom& atom) {
  if (atom.kind != Atom::Kind::symbol) return std::nullopt;
  return within_range(atom, best_guess(atom));
}

}  // namespace onnxc::passes
