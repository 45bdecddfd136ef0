#pragma once

#include <span>
#include <string>

#include "backends/artifact/target_files.h"
#include "compiler/support/output_file.h"

namespace onnxc::backends {

/// In the library's ELF note, whose owner is "onnxc", and among its properties.
inline constexpr int artifact_format = 1;
/// Linux can map a file with huge pages where its offsets and addresses agree modulo this.
inline constexpr int64_t huge_page = 2 << 20;

/// The ELF file of an artifact. Its first segment holds the headers and then the weights, whose place is thus known
/// before there is any code. The linker sees only a placeholder for them.
class SharedLibrary {
 public:
  SharedLibrary(const TargetFiles& target, std::string name, int64_t weight_bytes);

  [[nodiscard]] int64_t weights_offset() const { return alignment_; }
  [[nodiscard]] int64_t code_offset() const { return code_offset_; }

  /// Links `objects` with the runtime, and writes all of the file but the weights. Returns the size of the file.
  int64_t write(const OutputFile& file, std::span<const std::string> objects, const std::string& folder) const;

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
