#pragma once

#include <bitset>

#include "compiler/ir/module.h"

namespace onnxc::passes {

/// Some of the model's inputs, by number. Those beyond the last bit share it.
using InputSet = std::bitset<64>;

/// A model's attention whose bias follows from its inputs, as it does from a padding mask.
struct MaskedAttention {
  /// The first that runs.
  const ir::Node* node = nullptr;
  InputSet masks;
  Dim sequences;
  Dim length;
  /// Whether the queries and keys of all attention come from tables or through a norm, so that no input can make the
  /// scores large.
  bool has_bounded_scores = true;
  /// What each value of the entry function follows from.
  ir::ValueMap<InputSet> sources;
};

std::optional<MaskedAttention> find_masked_attention(const ir::Module& module);

}  // namespace onnxc::passes
