#pragma once

#include <string>
#include <vector>

#include "backends/package/library_file.h"

namespace onnxc::backends {

/// An archive of two objects: the weights, and all the rest. Only the model's functions and its weights have global
/// symbols, so any number of models link into one program, each with a runtime of its own.
class StaticLibrary final : public LibraryFile {
 public:
  /// Throws UserError if the weights are too large for an archive.
  StaticLibrary(const TargetFiles& target, std::string name, int64_t weight_bytes);

  [[nodiscard]] int64_t weights_offset() const override { return std::ssize(head_); }
  Linked write(Output& file, std::span<const std::string> objects, const std::string& folder) override;

 private:
  TargetFiles target_;
  std::string name_;
  int64_t weight_bytes_;
  std::vector<std::string> functions_;
  /// All that comes before the weights.
  std::string head_;
};

}  // namespace onnxc::backends
