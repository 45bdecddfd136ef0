#pragma once

#include <cstdint>
#include <functional>

namespace onnxc {

/// The number of CPUs that this process may run on.
int available_cpus();

/// Calls `body` for 0 to `count` - 1 on up to `jobs` threads, starting in order. After a failure no more calls start,
/// and the exception of the lowest index is thrown again.
void parallel_for(int64_t count, int jobs, const std::function<void(int64_t)>& body);

}  // namespace onnxc
