#pragma once

#include "backends/package/library_file.h"
#include "backends/package/program_object.h"

namespace onnxc::backends {

/// A WebAssembly module, laid out for the loader, which reads it once from front to back:
///
///     magic
///     custom section "onnxc"           the manifest: JSON that says where everything else is
///     the sections of the module       valid in any engine with SIMD, since kernels with relaxed SIMD are stubs here
///     custom section "onnxc.relaxed"   those kernels, which the loader puts in if the engine can run them
///     custom section "onnxc.weights"   a file of weights, which the loader streams into memory and no engine sees
class WasmModule final : public LibraryFile {
 public:
  /// `first` is the flavor that needs the most. `weights` must be complete by the time of write().
  WasmModule(const TargetFiles& target, std::string file_name, const StoredWeights& weights,
             const ScheduledFlavor& first);

  [[nodiscard]] bool puts_weights_last() const override { return true; }
  [[nodiscard]] int64_t weights_offset() const override { return weights_offset_; }
  /// The binding is the loader.
  Linked write(Output& file, std::span<const std::string> objects, const std::string& folder) override;

 private:
  TargetFiles target_;
  std::string file_name_;
  const StoredWeights& weights_;
  /// Of the symbols of the kernels with relaxed SIMD; empty if there are none.
  std::string relaxed_prefix_;
  int64_t weights_offset_ = 0;
};

}  // namespace onnxc::backends
