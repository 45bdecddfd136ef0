#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace onnxc {

/// A file that appears whole or not at all. Until commit() it has no name where the file system allows that, so even
/// a killed process leaves nothing behind. Failures are UserErrors that name the path.
class OutputFile {
 public:
  explicit OutputFile(std::string path, bool executable = false);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  /// Several threads may write at once.
  void write_at(int64_t offset, std::span<const std::byte> bytes) const;
  void append(std::span<const std::byte> bytes);
  void append(std::string_view text) { append(std::as_bytes(std::span(text))); }
  /// Replaces whatever is at the path, in one step.
  void commit();

 private:
  [[noreturn]] void fail_with_errno() const;

  std::string path_;
  std::string temporary_path_;
  int descriptor_ = -1;
  bool named_ = false;
  int64_t appended_ = 0;
};

void write_file(const std::string& path, std::string_view contents);

}  // namespace onnxc
