#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// Rewrites to canonical forms until nothing changes, so that later passes have one spelling to match: views are merged
/// or cancelled, constants go on the right, and Maps absorb broadcasts. Only identities that IEEE arithmetic keeps.
bool simplify(ir::Function& function);

}  // namespace onnxc::passes
