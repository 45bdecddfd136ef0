#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/support/error.h"
#include "tools/driver/options/compile_options.h"

namespace onnxc::driver {

struct PlannedJob {
  /// Its output and the prefix of its symbols are set.
  Job job;
  /// Why it cannot start, such as a file of options that is missing.
  std::optional<UserError> error;
};

/// Whether the argument of a batch is a manifest, and not a model or a folder.
bool is_manifest(const std::string& path);

/// The jobs for these models, folders and manifests, in an order that is the same on every machine. Of the options,
/// `flags` win over a model's own in a manifest, those over the manifest's defaults, and those over the --config file.
/// Throws UserError for a manifest that is wrong, and UsageError if a file would be written twice or an input
/// overwritten, `other_outputs` included.
std::vector<PlannedJob> plan_batch(const std::vector<std::string>& inputs, const std::string& folder,
                                   const Layer& flags, const std::vector<std::string>& other_outputs = {});

}  // namespace onnxc::driver
