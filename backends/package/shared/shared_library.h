#pragma once

#include "backends/package/library_file.h"

namespace onnxc::backends {

/// The ELF file of an artifact. Its first segment holds the headers and then the weights. The linker sees only a
/// placeholder for them.
class SharedLibrary final : public LibraryFile {
 public:
  SharedLibrary(const TargetFiles& target, std::string name, int64_t weight_bytes);

  [[nodiscard]] int64_t weights_offset() const override { return alignment_; }
  Linked write(Output& file, std::span<const std::string> objects, const std::string& folder) override;

 private:
  [[nodiscard]] std::string link(std::span<const std::string> objects, const std::string& folder) const;
  [[nodiscard]] std::string linker_script() const;

  TargetFiles target_;
  std::string name_;
  int64_t weight_bytes_;
  int64_t alignment_;
  int64_t code_offset_;
};

}  // namespace onnxc::backends
