#pragma once

// What keeps work on sizes quick when a long chain of broadcasts has mixed many symbols in them.

#include "compiler/symbolic/dim.h"

namespace onnxc {

/// Whether `size` follows from more symbols than any proof in a real model needs: an attention mask mixes the lengths
/// of the past, the queries and the mask.
inline bool is_mixed(const Dim& size) { return symbols_in(size).size() > 3; }

/// Proofs split into cases at each minimum and maximum, and on a mixed size they only give up, after milliseconds each.
/// They do not look into an abbreviation.
inline Dim opaque_if_mixed(const Dim& size) { return is_mixed(size) ? abbreviated(size) : size; }

/// As substitute(), for a `replacement` that keeps all but loop indices. It skips the parts that have none.
Dim substitute_indices(const Dim& dim, const Substitution& replacement);

}  // namespace onnxc
