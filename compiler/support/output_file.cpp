#include "compiler/support/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

#include "compiler/support/error.h"

namespace onnxc {

OutputFile::OutputFile(std::string path, bool executable) : path_(std::move(path)) {
  struct stat status{};
  if (::stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    fail("{}: cannot write: it exists and is not a regular file", path_);
  }
  const size_t slash = path_.rfind('/');
  const std::string folder = slash == std::string::npos ? "./" : path_.substr(0, slash + 1);
  std::random_device random;
  temporary_path_ = fmt::format("{}.onnx-compile-{:08x}{:08x}.tmp", folder, random(), random());
  const mode_t mode = executable ? 0777 : 0666;
  // An unnamed file can only be given a name through /proc.
  if (::access("/proc/self/fd", X_OK) == 0)
    descriptor_ = ::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  if (descriptor_ >= 0) return;
  descriptor_ = ::open(temporary_path_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  if (descriptor_ < 0) fail_with_errno();
  named_ = true;
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (named_) ::unlink(temporary_path_.c_str());
}

void OutputFile::write_at(int64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = ::pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_with_errno();
    bytes = bytes.subspan(written);
    offset += written;
  }
}

void OutputFile::append(std::span<const std::byte> bytes) {
  write_at(appended_, bytes);
  appended_ += std::ssize(bytes);
}

void OutputFile::commit() {
  if (!named_) {
    const std::string self = fmt::format("/proc/self/fd/{}", descriptor_);
    if (::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, temporary_path_.c_str(), AT_SYMLINK_FOLLOW) != 0) fail_with_errno();
    named_ = true;
  }
  // Network file systems report a full disk only on close.
  if (::close(std::exchange(descriptor_, -1)) != 0) fail_with_errno();
  if (std::rename(temporary_path_.c_str(), path_.c_str()) != 0) fail_with_errno();
  named_ = false;
}

void OutputFile::fail_with_errno() const {
  fail("{}: cannot write: {}", path_, std::generic_category().message(errno));
}

void write_file(const std::string& path, std::string_view contents) {
  OutputFile file(path);
  file.append(contents);
  file.commit();
}

}  // namespace onnxc
