#pragma once

#include "backends/runtime/core/program.h"

namespace onnxc::runtime {

/// A library's file of weights, mapped.
class WeightsFile {
 public:
  WeightsFile() = default;
  WeightsFile(const WeightsFile&) = delete;
  WeightsFile& operator=(const WeightsFile&) = delete;
  ~WeightsFile();

  /// Without a `path`, it looks beside the library, or beside the program that the library is linked into.
  onnxc_status open(const Library& library, const char* path, onnxc_error* error);
  [[nodiscard]] char* weights() const { return mapping_ + offset_; }

 private:
  onnxc_status map(const WeightsHeader& expected, const char* path, onnxc_error* error);
  onnxc_status map(const WeightsHeader& expected, int descriptor, const char* path, onnxc_error* error);

  char* mapping_ = nullptr;
  size_t offset_ = 0;
  size_t bytes_ = 0;
};

}  // namespace onnxc::runtime
