#pragma once

#include "passes/pipeline/pass.h"
#include "passes/precision/precision_options.h"

namespace onnxc::passes {

/// The passes that decide how weights are stored. They follow the portable passes on every back end.
/// Throws UsageError for a pattern that is not valid. `warn` is told of an option that changes nothing.
Pipeline precision_passes(const PrecisionOptions& options, const std::function<void(const std::string&)>& warn);

/// Gives the entry's inputs and outputs the types in `options.io`, with casts just inside. It runs right after import.
/// Throws UserError for a name that the model lacks, or a type that the tensor cannot take.
bool set_io_types(ir::Module& module, const PrecisionOptions& options);

/// Whether a node of this name is exempt.
std::function<bool(const std::string&)> keeps_precision(const PrecisionOptions& options);

/// Gives equal numbers to the names of nodes that the patterns treat alike, and 0 to those that none matches. It is
/// empty if there are no patterns.
std::function<int64_t(const std::string&)> precision_classes(const PrecisionOptions& options);

}  // namespace onnxc::passes
