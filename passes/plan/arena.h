#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace onnxc::passes {

inline constexpr int64_t arena_alignment = 64;

/// A buffer that is needed from step `first` to step `last`, both included.
struct ArenaRequest {
  /// Guides the layout. The real size may be any other.
  int64_t typical_bytes = 0;
  int64_t first = 0;
  int64_t last = 0;
};

/// Says which buffers lie below which, and so holds for all sizes.
struct ArenaLayout {
  /// Each buffer comes after all that lie below it.
  std::vector<int64_t> order;
  /// For each buffer, those that must end before it starts.
  std::vector<std::vector<int64_t>> below;
  int64_t typical_bytes = 0;

  /// Fills `offsets` and returns the size of the arena. `sizes` are multiples of arena_alignment. `arithmetic` has
  /// add() and max(), over numbers or over formulas.
  template <class Size, class Arithmetic>
  Size resolve(const std::vector<Size>& sizes, Size zero, Arithmetic& arithmetic, std::vector<Size>& offsets) const {
    offsets.assign(sizes.size(), zero);
    std::vector<Size> ends(sizes.size(), zero);
    Size total = zero;
    for (const int64_t buffer : order) {
      for (const int64_t lower : below[buffer]) offsets[buffer] = arithmetic.max(offsets[buffer], ends[lower]);
      ends[buffer] = arithmetic.add(offsets[buffer], sizes[buffer]);
      total = arithmetic.max(total, ends[buffer]);
    }
    return total;
  }
};

/// Keeps apart the buffers that are needed at the same time. Each goes where memory was freed last, which is likely
/// still in the cache. `requests` are in the order of their first steps.
ArenaLayout lay_out_arena(std::span<const ArenaRequest> requests);

}  // namespace onnxc::passes
