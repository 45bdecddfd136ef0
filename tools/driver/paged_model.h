#pragma once

#include "compiler/frontend/staging/state_pairs.h"
#include "passes/paging/paging.h"
#include "passes/state/retained_tensor.h"
#include "tools/driver/compile.h"

namespace onnxc::driver {

/// Throws UsageError for options that need a paged cache, or that do not go with one.
void check_paging_options(const CompileOptions& options);

/// Fixes the batch of `graph` at one sequence, and finds the roles of its inputs. The caches are still to be described.
/// `loaded_inputs` come just before those of the `pairs`.
passes::Paging take_one_sequence(frontend::Graph& graph, const std::vector<frontend::StatePair>& pairs,
                                 int64_t loaded_inputs, const CompileOptions& options);

/// Fills in the caches and the capacity. Throws UserError for a state that is no cache.
void describe_caches(passes::Paging& paging, const ir::Module& general,
                     const std::vector<passes::RetainedTensor>& states);

}  // namespace onnxc::driver
