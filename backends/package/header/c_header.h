#pragma once

#include <string>
#include <vector>

#include "backends/program/variant.h"

namespace onnxc::backends {

/// The functions that an artifact exports after its prefix and an underscore.
std::vector<std::string> exported_functions();

/// The header of an artifact whose symbols start with `prefix`.
std::string c_header(const Variant& variant, const std::string& prefix);

}  // namespace onnxc::backends
