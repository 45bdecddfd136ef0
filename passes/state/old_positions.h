#pragma once

#include <optional>
#include <unordered_set>

#include "compiler/ir/module.h"

namespace onnxc::passes {

using Branches = std::unordered_set<const ir::Function*>;

/// Tries to prove that `next`, a result of the entry, holds each element of the parameter `state` at the index that it
/// had, where `axis` is the only one that grows. A branch may also start anew, without a look at the state, as that of
/// a decoder's first step does. Gives those branches, or nothing if there is no proof.
std::optional<Branches> prove_old_positions_stay(ir::Value state, ir::Value next, int64_t axis);

}  // namespace onnxc::passes
