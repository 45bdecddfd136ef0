#pragma once

#include <limits>

#include "backends/gpu/kernels/thread_block.h"

// What the kernels of attention have in common.

namespace onnxc::backends::gpu {

inline constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// A softmax over scores that come a few at a time. Its weights are relative to the largest score so far.
class OnlineSoftmax {
 public:
  /// If `is_rough`, the weights are only good enough to be rounded to 16 bits, and take three instructions.
  OnlineSoftmax(ThreadBlock& block, bool is_rough);

  [[nodiscard]] Value largest() const { return largest_.get(); }
  [[nodiscard]] Value total() const { return total_.get(); }

  void clear() const;
  /// Prepares for scores up to `bound`. Returns the factor for what has been summed with the earlier weights.
  Value raise_to(const Value& bound);
  /// A maximum may pass over a NaN, which reaches the total all the same.
  Value weigh(const Value& scores);
  /// Takes in another softmax. Returns the factor for what has been summed with that one's weights.
  Value weigh(const Value& largest, const Value& total);

 private:
  [[nodiscard]] Value weights_of(const Value& scores) const;

  ThreadBlock* block_;
  bool is_rough_;
  Variable largest_;
  Variable total_;
  Value shift_;
};

/// The larger of two floats, and the largest lane, leaving out NaN.
Value larger(const Value& a, const Value& b);
Value largest_of(const Values& vectors);

/// The inputs and the result of a FusedAttention, for one head.
class AttentionParts {
 public:
  /// One of the matrices of a head, and what stands beyond its edges.
  struct Input {
    ir::Expr element;
    Dim rows;
    Dim columns;
    double fill = 0;
  };

  explicit AttentionParts(ThreadBlock& block);

  /// Sets a grid of heads and `inner`, and runs `body` with the block's head bound and its indices in `inner`.
  void with_head(const Shape& inner, int64_t threads, const std::function<void(const Values&)>& body) const;
  /// For a TileCopy: the element in a lane of a chunk of a row, or 0 if there is none.
  [[nodiscard]] ir::Expr element_of(const Input& input, const Dim& row, const Dim& chunk, int64_t lanes,
                                    const Dim& lane) const;
  [[nodiscard]] Value read(const Input& input, const Value& row, const Value& column, int64_t lanes) const;
  /// The same for a row that is known to exist.
  [[nodiscard]] Value read_row(const Input& input, const Value& row, const Value& column, int64_t lanes) const;
  /// The same where the columns exist too.
  [[nodiscard]] Value read_inside(const Input& input, const Value& row, const Value& column, int64_t lanes) const;
  /// Adds the bias and applies the mask. Beyond the last key it gives minus infinity.
  [[nodiscard]] Value score(Value products, const Value& query_row, const Value& first_key) const;
  /// Divides the weighted sums of values by the total of the weights.
  void write(const Value& query_row, const Value& column, const Value& sums, const Value& total,
             const Value& active) const;

  const ir::FusedAttention& op;
  /// The indices before it choose the head, and the one after it runs over columns.
  const int64_t row_axis;
  const Dim heads;
  const Dim queries;
  const Dim width;
  const Input query;
  const Input key;
  const Input value;
  const Input bias;
  const Input mask;

 private:
  ThreadBlock& block_;
};

/// Each query has blocks to itself, which split its keys among them, as in Flash-Decoding. It takes any shape.
void generate_decoding_attention(ThreadBlock& block);
/// FlashAttention-2 on tensor cores, with factors of `type`.
bool suits_flash_attention(const ir::FusedAttention& op, const KernelOptions& options);
/// With `short_tiles` it leaves registers for indices of 64 bits.
void generate_flash_attention(ThreadBlock& block, ElementType type, bool short_tiles);
/// Tiles of float32 on the ordinary multipliers.
bool suits_tiled_attention(const ir::FusedAttention& op, const KernelOptions& options);
void generate_tiled_attention(ThreadBlock& block);

}  // namespace onnxc::backends::gpu
