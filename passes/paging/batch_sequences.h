#pragma once

#include "compiler/ir/module.h"
#include "passes/paging/paging.h"
#include "passes/state/retained_tensor.h"

namespace onnxc::passes {

/// Makes a module for one sequence run several, each with its own past in pages. Its last inputs and outputs become
/// the pool of each cache, the page table and the new positions, which this gives as the module's state.
/// Throws UserError for a node that cannot run for each sequence, and for a cache whose old positions change.
std::vector<RetainedTensor> batch_sequences(ir::Module& module, const Paging& paging);

}  // namespace onnxc::passes
