#pragma once

#include <string>
#include <string_view>

namespace onnxc {

/// A new private folder, deleted with all that it holds when this object goes.
class TemporaryFolder {
 public:
  /// Tries $TMPDIR, /tmp and then `last_resort`. Throws UserError if none can be written.
  explicit TemporaryFolder(const std::string& last_resort = ".");
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  [[nodiscard]] const std::string& path() const { return path_; }
  /// The path of `name` inside the folder.
  [[nodiscard]] std::string operator/(std::string_view name) const { return path_ + "/" + std::string(name); }

 private:
  std::string path_;
};

}  // namespace onnxc
