#pragma once

#include <string>

namespace onnxc::driver {

/// Such as "0.1.0".
std::string version();

}  // namespace onnxc::driver
