#pragma once

#include "compiler/ir/function.h"

// A trip of a small RNN is too short to share among threads, but its two directions can run side by side.

namespace onnxc::passes {

/// Moves loops that could run at once next to each other. Nothing else changes its order.
bool adjoin_loops(ir::Function& function);

/// How many nodes from `position` on are loops that may run at once; else 1. Such loops do not read each other's
/// results, bind no symbols and call nothing.
size_t concurrent_loops_at(const ir::Function& function, size_t position);

}  // namespace onnxc::passes
