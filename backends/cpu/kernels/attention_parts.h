#pragma once

#include <limits>

#include "backends/cpu/kernels/generators.h"
#include "backends/kernel/formula_emitter.h"
#include "compiler/ir/ragged_attention.h"

namespace onnxc::backends::cpu {

/// What the two forms of attention have in common. Heads are numbered through all the batch axes. A row is a query, or
/// in the formulas of keys and values a key, and is bound by the function that takes it.
class AttentionParts {
 public:
  using Value = kernel::Value;

  /// `ragged` stands for the frame's node, and must outlive this.
  AttentionParts(kernel::Frame& frame, const CpuTarget& target, const ir::RaggedAttention& ragged);

  Value size(const Dim& dim) { return frame.size(dim); }
  /// Of the current head, whose sequence may end early.
  Value query_count() { return count_of(lengths.queries, queries); }
  Value key_count() { return count_of(lengths.keys, op.keys); }
  [[nodiscard]] kernel::Type vector() const { return {kernel::Base::f32, lanes}; }
  kernel::Values head_indices(const Value& head) { return frame.unflatten(head, std::span(op.shape).first(row_axis)); }
  [[nodiscard]] bool differs_by_row(const ir::Expr& element) const {
    return (element.index_mask() & index_bit(row_axis)) != 0;
  }

  /// As the emitter does, but a float16 cache is widened by one instruction where the CPU has that.
  Value emit(const ir::Expr& element);
  /// The current stretch of `element` as a whole register, whose lanes past the end hold `fill`.
  Value whole_register(const ir::Expr& element, double fill);
  /// Gives `use` the registers of a row, from column `first` on. `count` is whole registers, or reaches `length`.
  void evaluate_row(const ir::Expr& element, const Value& row, const Value& first, const Value& count,
                    const Dim& length, double fill, const std::function<void(Value column, Value)>& use);
  /// Likewise for a column of all keys, whose lanes past the end hold zeros.
  void evaluate_column(const ir::Expr& element, const Value& column, const std::function<void(Value row, Value)>& use);
  void store_query(const Value& row, const Value& target);

  struct Weights {
    /// The greatest score, or the lowest finite number, which keeps hidden keys from giving NaN.
    Value shift;
    /// A register whose lanes add up to the sum of the weights.
    Value sums;
  };
  /// Turns the `count` products at `scores`, of the keys from `first` on, into `exp(product + bias - shift)`.
  Weights exponentiate(const Value& row, const Value& scores, const Value& first, const Value& count);
  /// Writes a row of the result from its weighted `sums` and the `total` of the weights.
  void write_output(const Value& row, const Value& sums, const Value& total);

  static constexpr double lowest_shift = std::numeric_limits<float>::lowest();

  kernel::Frame& frame;
  kernel::Builder& builder;
  kernel::FormulaEmitter emitter;
  const ir::FusedAttention& op;
  int64_t lanes;
  int64_t row_axis;
  Dim heads;
  Dim queries;
  Dim width;
  /// How many heads in a row have the same keys and values.
  int64_t group;
  ir::SequenceLengths lengths;
  /// What is known of key_count() at compile time. It cannot be evaluated.
  Dim key_extent;

 private:
  Value count_of(const ir::Expr& length, const Dim& all);

  bool widens_halves_;
};

// Each form adds its tasks and its scratch space to the launch times `used`, which is 0 or 1.

/// For a few queries: reads keys and values where they are, once.
void generate_streamed_attention(AttentionParts& parts, const CpuTarget& target, const Dim& used);
/// For many queries: multiplies tiles of them, which lie along the lanes.
void generate_tiled_attention(AttentionParts& parts, const CpuTarget& target, Microkernels& microkernels,
                              const Dim& used);

}  // namespace onnxc::backends::cpu
