#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "compiler/frontend/model.h"
#include "tools/provider/messages.h"

namespace onnxc::provider {

/// A cluster that the importer accepts.
struct ClusterModel {
  frontend::Model model;
  bool is_whole_model = false;
  /// Whether the host checks the shapes of all its inputs. Those of inner values are only hints.
  bool has_checked_inputs = false;

  [[nodiscard]] bool has_ranks() const;
};

struct Partition {
  std::vector<ClusterModel> clusters;
  /// Why the other nodes stay with the host.
  std::vector<Note> notes;
};

/// Finds the largest clusters of a graph that the plug-in has described. One below `least_size` stays with the host,
/// unless it is the whole model.
Partition partition(const frontend::Model& model, const Circumstances& circumstances, int64_t least_size);

}  // namespace onnxc::provider
