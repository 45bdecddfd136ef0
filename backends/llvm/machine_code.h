#pragma once

#include <span>
#include <string>

#include "backends/backend.h"
#include "backends/kernel/routine.h"

namespace onnxc::backends {

/// Optimizes the routines and compiles them into one object file or text. Several threads may do this at once.
std::string compile_routines(std::span<const kernel::Routine> routines, const Machine& machine,
                             const std::string& symbol_prefix, CodeForm form);

}  // namespace onnxc::backends
