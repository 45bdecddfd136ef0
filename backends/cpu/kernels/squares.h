#pragma once

#include "backends/kernel/builder.h"

namespace onnxc::backends::cpu {

/// Rows of f32 in memory, `pitch` elements apart.
struct Rows {
  kernel::Value start;
  kernel::Value pitch;

  [[nodiscard]] kernel::Value row(const kernel::Value& k) const { return offset(start, k * pitch); }
};

/// Transposes the square of `side` rows at `from`, and stores its first `rows` and `columns` at `to`. The square is
/// scratch space, which this may overwrite.
void store_transposed(int64_t side, const Rows& from, const Rows& to, const kernel::Value& rows,
                      const kernel::Value& columns);

}  // namespace onnxc::backends::cpu
