#pragma once

#include "backends/gpu/kernels/reductions.h"
#include "backends/gpu/kernels/thread_block.h"

namespace onnxc::backends::gpu {

/// How many neighbours along `index` a thread had best evaluate at once: 1, 4, or 8 if that fills an access to a
/// 16-bit tensor. It divides `extent`.
int64_t lanes_for(const ir::Expr& element, int64_t index, const Dim& extent);

/// Gives each member of a team the value of a reduction. The indices that it depends on must be bound.
Value reduce_in_team(ThreadBlock& block, const SharedReduction& shared, Team team);

}  // namespace onnxc::backends::gpu
