#pragma once

#include "backends/cpu/kernels/right_operand.h"
#include "backends/kernel/contraction_form.h"

namespace onnxc::backends::cpu {

inline constexpr int64_t element_bytes = sizeof(float);

/// A task is a block of tiles by a block of panels. It takes the reduction in slices, so that a slice of all its rows
/// stays in the second-level cache while the weights stream past once.
struct Blocking {
  /// A slice is some whole taps, or a part of one.
  int64_t slice_taps = 1;
  int64_t slice_depth = 0;
  Dim slices_per_tap = 1;
  Dim slices;

  int64_t block_tiles = 0;
  Dim row_blocks;
  Dim panel_blocks;
  /// Where those give the threads too few tasks, each block of rows is cut into so many parts. The parts follow each
  /// other, so a thread reads few panels.
  Dim row_parts = 1;
  /// The weights all fit in the cache, so a tile can go through every panel while its rows are in the first level.
  bool tile_by_tile = false;
};

/// With `own_inputs`, each panel reads another part of a row, so going tile by tile would gain nothing.
Blocking choose_blocking(const kernel::ContractionForm& form, const RowTiles& tiles, const RightOperand& right,
                         const CpuTarget& target, bool own_inputs);

}  // namespace onnxc::backends::cpu
