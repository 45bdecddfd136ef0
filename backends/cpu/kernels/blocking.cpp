#include "backends/cpu/kernels/blocking.h"

#include <algorithm>
#include <numeric>

#include "backends/cpu/kernels/generators.h"
#include "backends/cpu/kernels/task_counts.h"

namespace onnxc::backends::cpu {
namespace {

/// Long enough that reloading the sums costs about 1%, and a panel's slice is still near the first-level cache.
constexpr int64_t longest_slice = 512;
/// Each task of a sliced reduction reads its rows again, so those tasks are this many times larger.
constexpr int64_t sliced_task_factor = 4;
/// Bounds the table of row pointers and the partial sums.
constexpr int64_t most_block_tiles = 48;
/// With fewer tiles in a block, the weights would have to arrive faster than memory gives them.
constexpr int64_t fewest_rounded_tiles = 8;

/// 1, unless threads would wait for over an eighth of the time. Smaller tasks cost a few percent, by reading again.
Dim pieces_of(const Dim& tasks, int64_t for_thread) {
  constexpr int64_t tolerated_wait = 8;
  return max(leaves_threads_idle(tasks, tolerated_wait) * pieces_for_threads(tasks, for_thread), 1);
}

}  // namespace

Blocking choose_blocking(const kernel::ContractionForm& form, const RowTiles& tiles, const RightOperand& right,
                         const CpuTarget& target, bool own_inputs) {
  const auto evenly = [](int64_t count, int64_t most) { return ceil_div(count, ceil_div(count, most)).value(); };
  Blocking blocking{.slice_depth = longest_slice};
  if (form.depth.is_constant()) {
    const int64_t depth = form.depth.value();
    const int64_t multiple = std::lcm(16, right.block_steps());
    blocking.slice_depth =
        depth <= longest_slice ? depth : (ceil_div(evenly(depth, longest_slice), multiple) * multiple).value();
    blocking.slice_taps = evenly(form.taps, std::max<int64_t>(longest_slice * 3 / 2 / depth, 1));
  }
  blocking.slices_per_tap = max(ceil_div(form.depth, blocking.slice_depth), 1);
  blocking.slices = blocking.slices_per_tap * ceil_div(form.taps, blocking.slice_taps);

  const Dim panels = ceil_div(form.columns, form.panel);
  const Dim weight_bytes = form.matrices * panels * form.panel * form.taps * form.depth * element_bytes;
  blocking.tile_by_tile = !own_inputs && !right.is_compact() && weight_bytes.range().max <= target.cache_bytes / 2 &&
                          tiles.count().range().max >= 8;
  // Neighbouring rows of a convolution share most of their taps, so one tap is what a row adds to the cache.
  // Rounded rows are copies, and all their slices are kept.
  const int64_t runs = right.is_rounded() ? form.taps : form.adjacent_batches ? form.batches.value() : 1;
  const int64_t row_words = blocking.slice_depth * runs;
  const int64_t tile_bytes = tiles.heights().front() * row_words * element_bytes;
  blocking.block_tiles = std::clamp<int64_t>(target.cache_bytes * 3 / 5 / tile_bytes,
                                             right.is_rounded() ? fewest_rounded_tiles : 1, most_block_tiles);
  blocking.row_blocks = ceil_div(tiles.count(), blocking.block_tiles);
  const Dim tasks_per_batch = ceil_div(wanted_tasks(), max(form.batches, 1));
  if (blocking.tile_by_tile) {
    blocking.row_blocks = min(ceil_div(blocking.row_blocks, tasks_per_batch) * tasks_per_batch, tiles.count());
    blocking.panel_blocks = min(pieces_of(form.batches * blocking.row_blocks, fine_tasks_for_thread), panels);
    return blocking;
  }
  // Each thread that works on a block rounds its rows, so threads take different blocks where those are tall enough.
  if (right.is_rounded()) {
    const Dim one_each = ceil_div(blocking.row_blocks, thread_count()) * thread_count();
    blocking.row_blocks = max(blocking.row_blocks, min(one_each, floor_div(tiles.count(), fewest_rounded_tiles)));
  }
  // Partial sums share the cache with the rows.
  const int64_t sum_bytes = form.matrices * blocking.block_tiles * tiles.heights().front() * form.panel * element_bytes;
  const Dim fewest_blocks =
      blocking.slices == 1 ? 1 : ceil_div(panels, std::max<int64_t>(target.cache_bytes / 4 / sum_bytes, 1));
  const Dim wanted_blocks =
      ceil_div(blocking.slices == 1 ? tasks_per_batch : ceil_div(tasks_per_batch, sliced_task_factor),
               max(blocking.row_blocks, 1));
  blocking.panel_blocks = min(ceil_div(max(fewest_blocks, wanted_blocks), thread_count()) * thread_count(), panels);
  // Each part expands compact weights again.
  const Dim parts = pieces_of(form.batches * blocking.row_blocks * blocking.panel_blocks,
                              right.is_compact() ? 1 : fine_tasks_for_thread);
  blocking.row_parts = max(min(parts, floor_div(tiles.count(), max(blocking.row_blocks, 1))), 1);
  return blocking;
}

}  // namespace onnxc::backends::cpu
