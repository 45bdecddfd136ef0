#pragma once

#include "backends/backend.h"
#include "backends/package/code_store.h"

namespace onnxc::backends {

/// The machine code of all the kernels of a back end.
struct Code {
  std::vector<std::string> objects;
  std::vector<DeviceImage> images;
  bool was_cached = false;
};

/// Takes it from `store`, which may be null, or else generates it and keeps it there.
Code emit_code(const Backend& backend, const std::string& symbol_prefix, CodeStore* store, int jobs);

}  // namespace onnxc::backends
