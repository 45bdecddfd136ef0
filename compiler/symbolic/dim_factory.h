#pragma once

#include <array>

#include "compiler/symbolic/dim.h"

// Shared by the files of this folder only.

namespace onnxc {

/// An atom's values for a few choices of the symbols. See is_negative_on_a_sample().
using Samples = std::array<std::optional<int64_t>, 6>;

/// What spares a walk through the operands of an abbreviated atom.
struct Abbreviation {
  std::vector<Dim> symbols;
  Samples samples;
};

struct DimFactory {
  /// Puts the terms, whose factors are in order, in canonical form.
  static Dim sum(std::vector<Term> terms, int64_t offset);
  /// The atom `kind(left, right)` as it stands, with no simplification.
  static Dim binary(Atom::Kind kind, const Dim& left, const Dim& right, Range range);
  /// The term without its factor at `position`.
  static Dim cofactor(Term term, size_t position);
};

/// True only if some values of the symbols and indices make `dim` negative.
bool is_negative_on_a_sample(const Dim& dim);
Samples samples_of(const Atom& atom);
/// Those in the operands.
std::vector<Dim> symbols_in(const Atom& atom);

bool same_atom(const Atom& a, const Atom& b);
/// These throw UserError on overflow.
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_multiply(int64_t a, int64_t b);
int64_t floor_div_int(int64_t a, int64_t b);
int64_t mod_int(int64_t a, int64_t b);

}  // namespace onnxc
