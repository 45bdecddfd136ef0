#pragma once

#include "compiler/ir/ops.h"

// Attention over sequences of unequal lengths is an ordinary FusedAttention whose formulas are guarded. After the end
// of its sequence, a key and a value are zeros, and the bias of a key or a query is minus infinity. A kernel may
// evaluate the guards like any formula, or find them and stop at the ends.

namespace onnxc::ir {

/// i64 formulas over the batch indices, from 0 to the size of the axis. An empty one stands for that size.
struct SequenceLengths {
  Expr queries;
  Expr keys;
};

FusedAttention with_lengths(FusedAttention attention, const SequenceLengths& lengths);

struct RaggedAttention {
  /// Without the guards.
  FusedAttention attention;
  SequenceLengths lengths;
};

/// The reverse. Lengths that it finds may lie outside their range.
RaggedAttention split_lengths(const FusedAttention& attention);

}  // namespace onnxc::ir
