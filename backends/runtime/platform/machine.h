#pragma once

#include <stdint.h>

namespace onnxc::runtime {

/// Whether the CPU has the extension that LLVM calls `name`, and the system lets programs use it.
/// False for a name that is not known.
bool has_feature(const char* name);

/// The CPUs that this thread may run on, or fewer if the quota of a cgroup is less.
int64_t usable_cpus();

}  // namespace onnxc::runtime
