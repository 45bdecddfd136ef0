#pragma once

#include "backends/cpu/kernels/microkernel.h"

namespace onnxc::backends::cpu {

/// The microkernel for groups that are narrower than a vector, whose weights are stored by diagonals: see
/// compiler/ir/conv_weights.h. A vector of inputs is multiplied as it lies with each diagonal, into a sum of its own,
/// and only the finished sums move to the lanes of their outputs. So no lane is wasted, and groups do not mix.
struct DiagonalTile {
  int64_t group_width = 0;
  /// One vector.
  int64_t panel = 0;

  [[nodiscard]] int64_t most_rows(const CpuTarget& target) const;
  /// As Microkernels::call(). `product.first` is the panel's first channel, of which it has `channels`.
  void call(kernel::Builder& builder, Microkernels& microkernels, int64_t rows, int64_t channels,
            const TileProduct& product) const;
};

}  // namespace onnxc::backends::cpu
