#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace onnxc::driver {

/// Throws UsageError if `output` is one of the files in `others` under any name, or would be once both exist.
void refuse_overwriting(const std::string& output, const std::vector<std::string>& others);

/// "models/bert.onnx" and ".so" give "bert.so".
std::string named_after(const std::string& path, std::string_view extension);

}  // namespace onnxc::driver
