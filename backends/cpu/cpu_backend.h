#pragma once

#include <memory>
#include <string>

#include "backends/cpu/target/cpu_target.h"

namespace onnxc::backends::cpu {

/// `cpu` is "native" or one of LLVM's names, such as "x86-64-v3". An empty triple is the host's.
/// Throws UsageError for a CPU or a triple that is not known.
std::unique_ptr<Backend> make_cpu_backend(const std::string& triple, const std::string& cpu);
std::unique_ptr<Backend> make_cpu_backend(const CpuTarget& target);

}  // namespace onnxc::backends::cpu
