#pragma once

#include <string>

#include "backends/backend.h"
#include "backends/kernel/routine.h"

namespace llvm {
class Function;
class Module;
}  // namespace llvm

namespace onnxc::backends {

/// Adds `routine` to `module`. Its symbol, and those of the routines that it calls, start with `prefix`.
llvm::Function& emit_routine(llvm::Module& module, const kernel::Routine& routine, const std::string& prefix,
                             const Machine& machine);

}  // namespace onnxc::backends
