#pragma once

#include "compiler/ir/module.h"
#include "passes/paging/paging.h"

namespace onnxc::passes {

/// Takes a module that was imported with a batch of one. It loses the supplied inputs, and its calls are inlined. All
/// its caches come to have one symbol as their length, and a scatter at the new positions becomes a concatenation.
/// Throws UserError if a cache of a fixed size is written anywhere else.
bool specialize_for_one_sequence(ir::Module& module, const Paging& paging);

}  // namespace onnxc::passes
