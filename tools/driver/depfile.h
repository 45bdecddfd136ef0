#pragma once

#include <string>
#include <vector>

namespace onnxc::driver {

/// A rule that makes `target` depend on `inputs`, which means the same to Make and to Ninja. Throws UserError for a
/// name that has no such spelling.
std::string depfile_text(const std::string& target, std::vector<std::string> inputs);

}  // namespace onnxc::driver
