#pragma once

#include <atomic>
#include <cstdint>

#include "tools/provider/plugin/host.h"

namespace onnxc::provider {

/// The size of the thread pool of one of the host's sessions, which no function tells.
///
/// So it is counted: the host is given tasks that wait for each other, and as many of them start as it has threads. On
/// a busy machine some may come too late, so they are counted again at ever longer intervals. A count that is too low
/// costs only speed.
class HostThreads {
 public:
  /// For the next run, and at most `most`. Threads may call this at once.
  int64_t count(const Host& host, const OrtKernelContext* context, int64_t most);

 private:
  std::atomic<int64_t> found_ = 1;
  std::atomic<uint64_t> runs_ = 0;
};

}  // namespace onnxc::provider
