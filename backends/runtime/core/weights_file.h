#pragma once

#include "backends/runtime/core/program.h"
#include "backends/runtime/platform/system.h"

namespace onnxc::runtime {

/// A library's file of weights, mapped.
class WeightsFile {
 public:
  WeightsFile() = default;
  WeightsFile(const WeightsFile&) = delete;
  WeightsFile& operator=(const WeightsFile&) = delete;
  ~WeightsFile() { close(); }

  /// Without a `path`, it looks beside the library, or beside the program that the library is linked into.
  onnxc_status open(const Library& library, const char* path, onnxc_error* error);
  [[nodiscard]] char* weights() const { return file_.start + offset_; }

 private:
  onnxc_status map(const WeightsHeader& expected, const char* path, onnxc_error* error);
  void close();

  Pages file_;
  uint64_t offset_ = 0;
};

}  // namespace onnxc::runtime
