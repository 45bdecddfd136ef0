#pragma once

#include <memory>
#include <string>

#include "backends/backend.h"
#include "backends/llvm/object_format.h"

namespace llvm {
class TargetMachine;
}

namespace onnxc::backends {

/// Resolves an empty triple, and "native", which on another architecture than the host's is its baseline. Only
/// extensions that an artifact can test for at load are listed. Throws UsageError for a triple or a CPU that is not
/// known.
Machine describe_machine(const std::string& triple, const std::string& cpu);

/// Generates position-independent code that uses no extension beyond those of `machine`. The caller holds
/// lock_llvm_for_reading() for as long as it has the result.
std::unique_ptr<llvm::TargetMachine> make_target_machine(const Machine& machine);

}  // namespace onnxc::backends
