#pragma once

#include <string>

#include "backends/artifact/artifact.h"
#include "backends/artifact/schedule.h"

namespace onnxc::backends {

/// What the symbols of a model's kernels start with.
inline std::string kernel_prefix(const std::string& name) { return name + "_kernel_"; }
/// The symbol at the start of its weights.
inline std::string weights_symbol(const std::string& name) { return name + "_weights"; }

/// An ELF object that defines the runtime::Program NAME_program. `options.name` must be set.
std::string program_object(Schedule& schedule, const Backend& backend, const ArtifactOptions& options);

}  // namespace onnxc::backends
