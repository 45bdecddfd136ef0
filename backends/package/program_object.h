#pragma once

#include <deque>
#include <string>

#include "backends/package/artifact.h"
#include "backends/package/code.h"
#include "backends/program/schedule.h"

namespace onnxc::backends {

struct ScheduledFlavor {
  /// `number` is its place among the artifact's flavors.
  ScheduledFlavor(const Flavor& flavor, WeightLayout& weights, int64_t number);

  const Backend* backend;
  /// It does not depend on the model's name, so that models of any name share cached code.
  std::string kernel_prefix;
  std::deque<Schedule> variants;
  /// None or one of each.
  std::deque<Schedule> loader;
  std::deque<Schedule> untied;
  Code code;
};

struct StoredWeights {
  int64_t bytes = 0;
  /// Empty if they are embedded.
  std::string file_name;
  /// Whether the system maps them with the code. Otherwise the runtime opens them, and expects the header.
  bool is_in_image = false;
  runtime::WeightsHeader header{};
};

/// An object that defines the runtime::Library. `options.name` must be set.
std::string program_object(std::deque<ScheduledFlavor>& flavors, const StoredWeights& weights,
                           const ArtifactOptions& options);

}  // namespace onnxc::backends
