#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "compiler/frontend/model.h"

namespace onnxc::frontend {

struct WriteOptions {
  /// Puts weights in data files even if they did not come from any and the model would fit in 2 GB.
  bool external_data = false;
  /// Starts another data file rather than let one pass this many bytes; 0 for no limit. A larger tensor gets a file of
  /// its own. Implies `external_data`.
  int64_t max_data_file_size = 0;
  /// Files that must not be replaced, such as the model that was read. The model's own data files never are.
  std::vector<std::string> protected_paths;
};

/// Writes `model` as standard ONNX, with the IR version raised if its functions need that. Weights go from where they
/// lie to the file, and are never all in memory. Data files are named PATH.data, PATH.data.1 and so on.
/// Returns the paths of all files that were written, the model's first.
std::vector<std::string> write_model(const Model& model, const std::string& path, const WriteOptions& options = {});

}  // namespace onnxc::frontend
