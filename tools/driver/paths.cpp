#include "tools/driver/paths.h"

#include <filesystem>

#include "compiler/support/error.h"

namespace onnxc::driver {
namespace fs = std::filesystem;

std::string resolved_path(const std::string& path) {
  std::error_code error;
  const fs::path canonical = fs::weakly_canonical(fs::absolute(path, error), error);
  return error ? fs::path(path) : canonical;
}

void refuse_overwriting(const std::string& output, const std::vector<std::string>& others) {
  const std::string target = resolved_path(output);
  for (const std::string& other : others) {
    std::error_code absent;
    if (target == resolved_path(other) || fs::equivalent(output, other, absent)) {
      throw UsageError(fmt::format("writing {} would overwrite {}", output, other), "choose another name for it");
    }
  }
}

std::string named_after(const std::string& path, std::string_view extension) {
  return fs::path(path).stem().string() + std::string(extension);
}

}  // namespace onnxc::driver
