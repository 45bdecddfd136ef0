#pragma once

#include <optional>

#include "compiler/symbolic/dim.h"

// What cost models take an open size to be. A symbol may carry a typical size, from `--typical-dim` or from its role in
// the model's inputs. Estimates are in floating point, so that they cannot overflow, and are at least 1 unless the size
// is a constant. They only ever choose between programs that are right for all sizes.

namespace onnxc::passes {

/// The best guess.
double typical(const Dim& size);

/// For a choice that harms small sizes more than it helps large ones. A symbol without a typical size counts as 1, as a
/// sequence is in a decoder's step.
double low_estimate(const Dim& size);

/// For a choice that harms large sizes more than it helps small ones. No symbol counts as less than one without a
/// typical size: at a batch of 1, work that is repeated for each item would look free.
double high_estimate(const Dim& size);

/// A Substitution that gives each symbol the value that typical() does.
std::optional<Dim> at_typical_size(const Atom& atom);

}  // namespace onnxc::passes
