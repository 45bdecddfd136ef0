#pragma once

#include <optional>

#include "compiler/frontend/import/scope.h"

namespace onnxc::frontend {

/// A function cut in two, after the Slices of its arguments whose bounds are arguments too. Each step of an unrolled
/// RNN has other bounds, and so would be translated apart. The rest is the same for all.
struct LeadingSlices {
  /// Takes the function's inputs, and gives the slices.
  Graph slices;
  /// Takes the function's inputs and then the slices.
  Function rest;
};

/// Nothing if the function has no such Slice.
std::optional<LeadingSlices> split_off_slices(const Function& function);

/// Whether a slice is so small that passing a copy costs next to nothing: one step of a batch, not a layer's cache.
bool is_cheap_to_pass(const ops::Item& slice);

}  // namespace onnxc::frontend
