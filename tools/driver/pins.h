#pragma once

#include <string>
#include <vector>

#include "compiler/frontend/import/import.h"

namespace onnxc::driver {

/// Sizes for dimensions that a model leaves open.
using Pins = frontend::ImportOptions;

/// Reads the values of --shapes, "name:1x3x224x224,...", and of --dim and --typical-dim, "batch=1,...". A name may be
/// in single quotes, as trtexec wants for one that holds a colon. Throws UsageError.
Pins parse_pins(const std::vector<std::string>& shapes, const std::vector<std::string>& dims,
                const std::vector<std::string>& typical_dims = {});

}  // namespace onnxc::driver
