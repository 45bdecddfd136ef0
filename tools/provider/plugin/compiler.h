#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "compiler/frontend/model.h"
#include "tools/provider/messages.h"
#include "tools/provider/plugin/cache_entry.h"
#include "tools/provider/plugin/library.h"

namespace onnxc::provider {

struct PlannedGraph {
  std::shared_ptr<const CacheEntry> entry;
  Plan plan;
};

/// The onnx-compile program with one session's options, behind the cache. The plans' notes go to the host's log.
class Compiler {
 public:
  Compiler(const Host& host, const Log& log, std::string program, ProviderOptions options);

  /// Asks the program the first time, and so checks the options.
  const Setup& setup();
  PlannedGraph partition(const frontend::Model& graph, const Circumstances& circumstances,
                         const std::string& host_model);
  /// A cluster's source, compiled for inputs of these shapes. Threads may call this at once.
  [[nodiscard]] std::unique_ptr<Library> variant(const CacheEntry& entry, const Cluster& cluster,
                                                 const std::vector<Sizes>& shapes) const;
  [[nodiscard]] std::unique_ptr<Library> load(const CacheEntry& entry, const Cluster& cluster) const;

 private:
  /// `answer` asks the program, if the cache does not have the plan.
  Plan plan(const CacheEntry& entry, const std::string& name, const std::function<std::string()>& answer) const;

  const Host& host_;
  const Log& log_;
  std::string program_;
  ProviderOptions options_;
  std::optional<Setup> setup_;
};

/// The paths of the cluster's library and weights.
std::vector<std::string> files_of(const CacheEntry& entry, const Cluster& cluster);

}  // namespace onnxc::provider
