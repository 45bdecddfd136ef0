#pragma once

#include <cstdint>
#include <vector>

#include "compiler/frontend/repeats/dataflow.h"

namespace onnxc::frontend {

/// What can be told about repetition from the surroundings of each operation, before any block is known.
struct Neighborhoods {
  explicit Neighborhoods(const Dataflow& flow);

  /// For each operation, a hash of its label and those of its producers. It is the same at the same place in every
  /// instance of a block.
  std::vector<uint64_t> kind;
  /// The same, looking two producers back.
  std::vector<uint64_t> wide_kind;
  /// For each value, whether blocks that follow one another all read it: a mask, a rotary table, an encoder's output.
  std::vector<bool> shared;
};

}  // namespace onnxc::frontend
