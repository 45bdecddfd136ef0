#pragma once

#include <optional>

#include "backends/package/library_file.h"

namespace onnxc::backends {

/// A DLL for Windows. Embedded weights are its last section, for which the linker sees only a placeholder.
class Dll final : public LibraryFile {
 public:
  /// `weight_bytes` is nothing if they are in a file of their own. Throws UserError if they are too large for a DLL.
  Dll(const TargetFiles& target, std::string name, std::string file_name, std::optional<int64_t> weight_bytes);

  [[nodiscard]] bool puts_weights_last() const override { return true; }
  [[nodiscard]] int64_t weights_offset() const override { return weights_offset_; }
  /// The binding is the import library.
  Linked write(Output& file, std::span<const std::string> objects, const std::string& folder) override;

 private:
  [[nodiscard]] std::vector<std::string> linker_flags() const;
  /// Returns the size of the file.
  int64_t widen_last_section(std::string& image, int64_t bytes);

  TargetFiles target_;
  std::string name_;
  std::string file_name_;
  std::optional<int64_t> weight_bytes_;
  int64_t weights_offset_ = 0;
};

}  // namespace onnxc::backends
