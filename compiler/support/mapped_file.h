#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

namespace onnxc {

/// A whole file, mapped read-only.
class MappedFile {
 public:
  /// Throws UserError with the cause, but not the path, if that is not a regular file that can be read.
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  [[nodiscard]] std::span<const std::byte> bytes() const { return {static_cast<const std::byte*>(start_), size_}; }

 private:
  void* start_ = nullptr;
  size_t size_ = 0;
};

}  // namespace onnxc
