#pragma once

#include "compiler/ir/function.h"

// Guesses about how a loop counts. They only choose between programs that are both right.

namespace onnxc::passes {

/// Whether an integer in the body goes up or down by one in each trip: the trip's number, or an induction variable.
bool steps_by_one(ir::Value index, const ir::Loop& loop);

/// Whether the limit of a Loop node, or a bound in its condition, suggests at least half as many trips as `count`.
bool likely_covers(const ir::Node& loop, const Dim& count);

}  // namespace onnxc::passes
