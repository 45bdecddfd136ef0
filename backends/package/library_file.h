#pragma once

#include <span>
#include <string>

#include "backends/package/target_files.h"
#include "backends/program/output.h"
#include "backends/program/weight_layout.h"

namespace onnxc::backends {

/// Among a library's properties, in a shared library's ELF note, whose owner is "onnxc", and in a module's manifest.
inline constexpr int artifact_format = 1;
/// In runtime::WeightsHeader.
inline constexpr int weights_format = 1;

/// A library in one format. Its weights are written by another, at the place that it leaves for them.
class LibraryFile {
 public:
  struct Linked {
    int64_t file_bytes = 0;
    /// Kernels, runtime and tables.
    int64_t code_bytes = 0;
    /// The contents for binding_path(), if the format has one.
    std::string binding;
  };

  virtual ~LibraryFile() = default;

  /// If so, their place is known only after write(). Otherwise they can be written while code is generated.
  [[nodiscard]] virtual bool puts_weights_last() const { return false; }
  [[nodiscard]] virtual int64_t weights_offset() const = 0;
  /// Links `objects` with the runtime, and writes all of the file but the weights.
  /// Temporary files go to `folder` if there is no other place for them.
  virtual Linked write(Output& file, std::span<const std::string> objects, const std::string& folder) = 0;
};

/// The symbol at the start of a model's weights.
inline std::string weights_symbol(const std::string& name) { return name + "_weights"; }

/// Where weights start in a file that is mapped.
int64_t weights_alignment(const TargetFiles& target, int64_t weight_bytes);

/// The runtime's object, with `name` as the prefix of its symbols.
std::string named_runtime(const TargetFiles& target, const std::string& name);

}  // namespace onnxc::backends
