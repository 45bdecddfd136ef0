#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tools/driver/options/compile_options.h"
#include "tools/provider/messages.h"
#include "tools/provider/partition/partitioner.h"

namespace onnxc::provider {

struct Settings {
  /// Its cache folder is set, and absolute.
  driver::Job job;
  /// One node leaves nothing to fuse, and the host's own kernel for it is as quick.
  int64_t least_cluster_size = 2;
};

/// Throws UsageError for an option that does not exist, or that would change what the host expects of the model.
Settings read_settings(const ProviderOptions& options);

/// `options` without what refers to inputs and dimensions that the cluster lacks.
driver::CompileOptions options_for(const ClusterModel& cluster, driver::CompileOptions options);

/// A warning for each such name that none of the clusters has.
std::vector<Note> unused_options(const std::vector<ClusterModel>& clusters, const driver::CompileOptions& options);

}  // namespace onnxc::provider
