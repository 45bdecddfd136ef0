#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "backends/package/loaded_artifact.h"
#include "tools/provider/plugin/host_threads.h"

namespace onnxc::provider {

/// For each input and output of a library, its position among those of the host's node.
struct Ports {
  std::vector<size_t> inputs;
  /// Absent for one that the host does not want.
  std::vector<std::optional<size_t>> outputs;
};

/// A compiled cluster, loaded. Failures are UserErrors.
class Library {
 public:
  /// `files` are the library, and its weights if they are apart.
  Library(const Host& host, const std::vector<std::string>& files, std::optional<int64_t> device_id);
  ~Library();

  [[nodiscard]] const onnxc_model_info& info() const { return artifact_.info(); }

  /// Reads and writes the host's tensors in place, on the host's threads. Threads may call this at once.
  void run(OrtKernelContext* context, const Ports& ports, HostThreads& threads);

 private:
  class Session;

  std::unique_ptr<Session> take_session(int64_t threads);

  const Host& host_;
  backends::LoadedArtifact artifact_;
  std::unique_ptr<onnxc_model, void (*)(onnxc_model*)> model_;
  /// What affinity and cgroup quotas allow. More threads would only wait for each other.
  int64_t most_threads_ = 0;
  std::mutex mutex_;
  /// There are as many sessions as runs have ever overlapped.
  std::vector<std::unique_ptr<Session>> idle_;
};

}  // namespace onnxc::provider
