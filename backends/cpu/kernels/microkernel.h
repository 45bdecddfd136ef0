#pragma once

#include <map>

#include "backends/cpu/target/cpu_target.h"
#include "backends/kernel/frame.h"

namespace onnxc::backends::cpu {

/// One call of the microkernel, which keeps a tile of `rows` by `panel` sums in registers:
///
///     sums[i][j] (+)= sum over t < taps, k < depth of
///                     row_table[t * table_stride + i][first + k] * weights[(t * depth + k) * panel + j]
///
/// The table of row pointers lets one kernel serve matrices and convolutions, whose padding points at zeros.
/// Strides count elements, which are floats, or words of several integers whose sums are i32.
///
/// With a `step_table` there is one tap, and the right operand need not be packed: it is `weights[step_table[k] + j]`.
struct TileProduct {
  kernel::Value row_table;
  kernel::Value table_stride = 0;
  kernel::Value taps = 1;
  kernel::Value first = 0;
  kernel::Value depth;
  kernel::Value weights;
  kernel::Value sums;
  kernel::Value sums_stride;
  kernel::Value accumulate = 0;  ///< An i64 that is 0 to overwrite the sums.
  /// Memory to fetch into the cache meanwhile, and the bytes to advance after each `Microkernels::unroll` steps of k.
  kernel::Value prefetch;
  kernel::Value prefetch_step = 0;
  /// Of i64 entries. It may be empty.
  kernel::Value step_table;
};

/// The body of the microkernel, for a caller that goes on with the sums in their registers.
class RegisterTile {
 public:
  /// The sums start at zero.
  RegisterTile(kernel::Builder& builder, const Microkernel& microkernel, int64_t rows, int64_t panel, int64_t lanes);

  /// Leaves the sums in memory alone. The prefetch may be empty.
  void add(const TileProduct& product) const;
  [[nodiscard]] const kernel::Variable& sum(int64_t row, int64_t column) const {
    return sums_[(row * panel_ + column) / vector_.lanes];
  }

 private:
  void add_step(const kernel::Values& rows, const kernel::Value& k, const kernel::Value& weights) const;

  kernel::Builder& builder_;
  const Microkernel& microkernel_;
  int64_t rows_;
  int64_t panel_;
  kernel::Type vector_;
  std::vector<kernel::Variable> sums_;
};

/// Divides rows into tiles whose heights differ by at most one, since a short tile cannot keep the multipliers busy.
class RowTiles {
 public:
  RowTiles(const Dim& rows, int64_t most_rows);

  [[nodiscard]] const Dim& count() const { return count_; }
  /// The heights that can occur, tallest first.
  [[nodiscard]] const std::vector<int64_t>& heights() const { return heights_; }
  kernel::Value first_row(kernel::Frame& frame, const kernel::Value& tile) const;
  kernel::Value height(kernel::Frame& frame, const kernel::Value& tile) const;
  /// Emits `body` for each height that can occur, and the choice among them.
  void for_each_height(kernel::Builder& builder, const kernel::Value& height,
                       const std::function<void(int64_t)>& body) const;

 private:
  Dim count_;
  Dim short_height_;
  Dim tall_count_;
  std::vector<int64_t> heights_;
};

/// The microkernels of one artifact. Each is generated once, and shared by all kernels.
class Microkernels {
 public:
  static constexpr int64_t unroll = 4;

  explicit Microkernels(int64_t lanes) : lanes_(lanes) {}

  /// Emits the call for a tile of `height` rows, which is one of the heights of `tiles`.
  void call(kernel::Builder& builder, const Microkernel& microkernel, const RowTiles& tiles,
            const kernel::Value& height, int64_t panel, TileProduct product);
  /// Emits a call of the routine `name`, which is made from `body` the first time.
  using Body = std::function<void(kernel::Builder&, const kernel::Values& parameters)>;
  void call(kernel::Builder& builder, const std::string& name, const kernel::Values& arguments, const Body& body);
  [[nodiscard]] std::vector<kernel::Routine> routines() const;

 private:
  int64_t lanes_;
  std::map<std::string, kernel::Routine> routines_;
};

/// Where part `part` starts when `count` items are divided evenly into `parts`.
inline kernel::Value part_start(const kernel::Value& part, const kernel::Value& count, const kernel::Value& parts) {
  return quotient(part * count, parts);
}

}  // namespace onnxc::backends::cpu
