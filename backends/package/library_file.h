#pragma once

#include <span>
#include <string>

#include "backends/package/target_files.h"
#include "backends/program/output.h"
#include "backends/program/weight_layout.h"

namespace onnxc::backends {

/// Among a library's properties, and in a shared library's ELF note, whose owner is "onnxc".
inline constexpr int artifact_format = 1;
/// In runtime::WeightsHeader.
inline constexpr int weights_format = 1;

/// The layout of a library in which the place of the weights is known before there is any code.
class LibraryFile {
 public:
  virtual ~LibraryFile() = default;

  [[nodiscard]] virtual int64_t weights_offset() const = 0;
  [[nodiscard]] virtual int64_t code_offset() const = 0;
  /// Links `objects` with the runtime, and writes all of the file but the weights. Returns the size of the file.
  /// Temporary files go to `folder` if there is no other place for them.
  virtual int64_t write(Output& file, std::span<const std::string> objects, const std::string& folder) const = 0;
};

/// The symbol at the start of a model's weights.
inline std::string weights_symbol(const std::string& name) { return name + "_weights"; }

/// Where weights start in a file that is mapped.
int64_t weights_alignment(const TargetFiles& target, int64_t weight_bytes);

/// The runtime's object, with `name` as the prefix of its symbols.
std::string named_runtime(const TargetFiles& target, const std::string& name);

}  // namespace onnxc::backends
