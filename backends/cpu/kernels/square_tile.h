#pragma once

#include "backends/cpu/kernels/microkernel.h"

namespace onnxc::backends::cpu {

/// Adds `product` to a register tile by an instruction such as Arm's smmla, which takes two steps at once and adds to a
/// square of sums. For rows a and b, columns x and y, and steps 0 and 1, its vectors of four words are
///
///     left  a0 a1 b0 b1        right  x0 x1 y0 y1        sums  ax ay bx by
///
/// The operands lie in memory as for a dot product, which single rows still use, and are shuffled as they are loaded.
/// `sums` are the tile's vectors, row by row.
void add_by_squares(kernel::Builder& builder, const Microkernel& microkernel, const TileProduct& product, int64_t rows,
                    std::span<const kernel::Variable> sums);

}  // namespace onnxc::backends::cpu
