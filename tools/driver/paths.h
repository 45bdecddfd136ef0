#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace onnxc::driver {

/// Absolute and without links, as far as the path exists.
std::string resolved_path(const std::string& path);

/// Throws UsageError if `output` is one of the files in `others` under any name, or would be once both exist.
void refuse_overwriting(const std::string& output, const std::vector<std::string>& others);

/// "models/bert.onnx" and ".so" give "bert.so".
std::string named_after(const std::string& path, std::string_view extension);

}  // namespace onnxc::driver
