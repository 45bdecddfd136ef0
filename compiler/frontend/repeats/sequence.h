#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "compiler/frontend/repeats/dataflow.h"

namespace onnxc::frontend {

/// What is lost if a block's edge falls just after an operation, as later passes fuse only within a function. The
/// numbers weigh the loss against nodes that are outlined.
enum class Tear : uint8_t {
  none = 0,
  /// Between two cheap operations that would be one kernel.
  chain = 2,
  /// Between a contraction and its bias, residual or activation.
  epilogue = 3,
  /// Inside attention.
  attention = 4,
};

struct Cut {
  /// The run-time values that are made before it and read after it, but for those that blocks share.
  int32_t crossings = 0;
  Tear tear = Tear::none;
};

/// A graph laid out as a string of labels. Disjoint ranges of a topological order can each become a call without
/// making a cycle.
struct Sequence {
  /// Also puts the operands of commutative operations in a canonical order.
  explicit Sequence(Dataflow& flow);

  [[nodiscard]] int32_t size() const { return static_cast<int32_t>(operations.size()); }
  [[nodiscard]] std::span<const Id> range(int32_t start, int32_t length) const {
    return std::span(operations).subspan(start, length);
  }

  /// How many operations of the range are not calls.
  [[nodiscard]] int32_t plain_count(int32_t start, int32_t length) const {
    return plain_before[start + length] - plain_before[start];
  }

  std::vector<Id> operations;
  std::vector<int32_t> labels;
  std::vector<int32_t> plain_before{0};
  /// For each position, those that make its operands, but for the operands that blocks share.
  std::vector<std::vector<int32_t>> sources;
  /// The cut before each position, and the one at the end.
  std::vector<Cut> cuts;
  /// For each operation of the Dataflow, its position; if it floats, the last position that it depends on, or -1.
  std::vector<int32_t> reach;
};

}  // namespace onnxc::frontend
