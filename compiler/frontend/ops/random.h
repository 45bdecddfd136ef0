#pragma once

#include "compiler/frontend/ops/common.h"

// Random numbers come from a counter-based generator: each is a hash of a key and of its position, so kernels keep no
// state, and every target and thread count gives the same numbers.
//
// A key is u64 [2], and starts as ir::RunKey. Its first word serves nodes without a `seed` attribute, and takes in the
// trips of the loops, the calls and the node that lead to a draw. Its second word serves nodes with one, and takes in
// only the trips: as in ONNX Runtime, equal seeds give equal numbers.

namespace onnxc::frontend::ops {

/// `trip` is an i64 scalar.
Value key_of_trip(Value key, Value trip);
/// For a node that draws, or for the body of a call. Goes by the node's outputs, whose names are unique in its graph.
Value key_of_node(Value key, const Node& node);

/// Dropout's output and its boolean mask. `ratio` is a float scalar.
Values dropped_out(Op& op, Value x, Value ratio);

}  // namespace onnxc::frontend::ops
