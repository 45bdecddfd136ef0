#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "compiler/ir/module.h"
#include "compiler/support/error.h"

// A paged KV cache serves sequences of their own lengths in one run. No exporter's way of batching is relied on: the
// model is imported with a batch of one, where it has a single past length, and two passes follow.
//
// - one-sequence, before all others, gives the model the mask and the positions of a sequence without padding, and
//   turns each way of updating a cache into an append.
// - batch-sequences, once attention has been raised, runs that program for each row, as JAX's vmap does. The past
//   length turns from a size into a number that each row reads, and the cache into pages.
//
// Whatever the model builds from its past length, such as a window or ALiBi, is therefore that of the sequence alone.

namespace onnxc::passes {

/// A state that holds something for each position of a sequence.
struct PagedCache {
  std::string name;
  /// As it is stored.
  ElementType element = ElementType::f32;
  /// The axis of the positions.
  int64_t axis = 0;
  /// Along that axis, 0 for a cache that grows, or the room of one that is scattered into.
  ir::Ints shape;
};

/// An input that the caller no longer feeds.
enum class SuppliedInput : uint8_t { mask, positions, batch_index };

/// What is the same in all specializations of a paged model.
struct Paging {
  int64_t page_size = 0;
  /// The most positions of one sequence.
  int64_t capacity = 0;
  /// The module's last inputs and outputs.
  std::vector<PagedCache> caches;
  /// An input, and its axis that counts the new positions.
  std::string tokens;
  int64_t token_axis = 1;
  std::map<std::string, SuppliedInput> supplied;
  /// The batch axis of each input that the caller feeds, unless all sequences share it.
  std::map<std::string, int64_t> batch_axes;

  [[nodiscard]] const Dim& new_positions(const ir::Module& module) const {
    const auto place = std::ranges::find(module.input_names, tokens) - module.input_names.begin();
    return module.entry->parameters()[place].dim(token_axis);
  }
};

[[noreturn]] inline void refuse_paging(const std::string& reason) {
  throw UserError("the model cannot be paged: " + reason, "--retain-state keeps its state for a batch of one length");
}

}  // namespace onnxc::passes
