#pragma once

#include "backends/cpu/kernels/microkernel.h"

// Rounds blocks of floats to 16-bit integers, as compiler/ir/rounded_blocks.h defines.

namespace onnxc::backends::cpu {

/// Measures one block in each lane.
class BlockSizes {
 public:
  BlockSizes(kernel::Builder& builder, int64_t lanes);

  void add(const kernel::Value& elements) const;
  [[nodiscard]] kernel::Value largest() const { return largest_.get(); }
  [[nodiscard]] kernel::Value squares() const { return squares_.get(); }

 private:
  kernel::Variable largest_;
  kernel::Variable squares_;
};

kernel::Value unit_of(const kernel::Value& largest, const kernel::Value& squares);

/// A vector of blocks that run down `count` rows of floats, which are `pitch` apart.
struct Columns {
  kernel::Value start;
  kernel::Value pitch;
  kernel::Value count;
};

/// Turns rows 2k and 2k + 1 into the words of row k, in place.
void round_columns_to(kernel::Builder& builder, const Columns& columns, const kernel::Value& unit);
/// The same with the units of the blocks themselves, which it stores.
void round_columns(kernel::Builder& builder, Microkernels& microkernels, int64_t lanes, const Columns& columns,
                   const kernel::Value& units);

/// Rows of `taps` runs of `depth` floats, which are found as in a TileProduct. Blocks run along them, across the runs.
struct Rows {
  kernel::Value row_table;
  kernel::Value table_stride = 0;
  kernel::Value first = 0;
  kernel::Value taps = 1;
  kernel::Value depth;
  /// How many the table has.
  kernel::Value count;
  kernel::Value block;
  /// The results for the first block: rows of integers that are `pitch` words apart, and a unit for each row. Up to a
  /// vector after the end of either is overwritten. A row of one run and one block may be rounded in place.
  kernel::Value words;
  kernel::Value pitch;
  kernel::Value units;
  /// In words, from the results for one block to those for the next.
  kernel::Value block_stride = 0;
};

/// Writes `height` rows, repeating the last if there are fewer.
void round_rows(kernel::Builder& builder, Microkernels& microkernels, int64_t lanes, int64_t height, Rows rows);

}  // namespace onnxc::backends::cpu
